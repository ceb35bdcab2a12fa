"""Tables of incompatible changes in Python and its libraries.

Each key is a library's import name and the first release with the change. Names are separated by whitespace, and
`a,b:x,y` stands for each of the owners `a` and `b` with each of the members `x` and `y`.
"""

Release = tuple[str, str]

DISPLAY_NAMES = {"numpy": "NumPy", "scipy": "SciPy", "sklearn": "scikit-learn", "python": "Python"}
DISTRIBUTION_NAMES = {"sklearn": "scikit-learn"}

# The first release series of each library that has wheels for Python 3.11, the oldest Python that the sandbox runs.
OLDEST_INSTALLABLE_VERSIONS = {
    "matplotlib": "3.6",
    "numpy": "1.23",
    "pandas": "1.5",
    "scipy": "1.9",
    "sklearn": "1.1",
    "torch": "1.13",
}

# The owner is a module or a class. The member is an attribute or a submodule.
REMOVED_NAMES: dict[Release, str] = {
    ("numpy", "1.20"): "numpy:fv,ipmt,irr,mirr,nper,npv,pmt,ppmt,pv,rate",
    ("numpy", "1.23"): "numpy:alen,asscalar,loads",
    ("numpy", "1.24"): "numpy:bool,complex,float,int,long,object,str,unicode,typeDict,warnings",
    ("numpy", "2.0"): """
        numpy:Inf,Infinity,NAN,NINF,NZERO,NaN,PINF,PZERO,infty,AxisError,ComplexWarning,RankWarning,DataSource
        numpy:VisibleDeprecationWarning,alltrue,sometrue,asfarray,bool8,cast,cfloat,complex_,float_,int0,uint0
        numpy:longfloat,string_,unicode_,object0,str0,cumproduct,product,round_,mat,math,msort,disp,find_common_type
        numpy:issubclass_,issubsctype,lookfor,source,who,recfromcsv,recfromtxt,sctypes,safe_eval
        numpy.lib:pad,math,function_base,arraysetops,shape_base,type_check,twodim_base,index_tricks,arraypad,utils
        numpy.lib:polynomial,histograms,nanfunctions numpy.linalg:linalg ndarray:itemset,newbyteorder,ptp
        numpy.core.fromnumeric:product,cumproduct,alltrue,sometrue numpy.core.numeric:NaN,Inf,Infinity,infty
    """,
    ("numpy", "2.3"): "ndarray:tostring",
    ("numpy", "2.4"): "numpy:in1d,trapz",
    ("pandas", "1.0"): """
        DataFrame,Series:ix,as_matrix,get_value,set_value,get_values,convert_objects,from_csv,clip_lower,clip_upper
        DataFrame:from_items Series:nonzero,ptp pandas:TimeGrouper DatetimeProperties,Timestamp:weekday_name
    """,
    ("pandas", "2.0"): """
        DataFrame,Series:append,iteritems,mad,slice_shift,tshift DataFrame:lookup Series,Index:is_monotonic
        pandas:Float64Index,Int64Index,UInt64Index,np,datetime,Panel,SparseArray,SparseDataFrame
        pandas.util:testing pandas.core.indexes:numeric pandas.core:index pandas.io.json:json_normalize
        pandas.api.types:is_categorical pandas.core.common:SettingWithCopyWarning Timestamp:freq
        DatetimeIndex,DatetimeProperties:week,weekofyear GroupBy,Resampler:pad,backfill GroupBy:mad
        Styler:hide_index,hide_columns,set_precision,render ExcelWriter:save
    """,
    ("pandas", "3.0"): """
        DataFrame,Series:backfill,pad,bool,first,last,swapaxes DataFrame,Styler:applymap Series:ravel,view
        pandas:value_counts pandas.errors:SettingWithCopyWarning,SettingWithCopyError GroupBy,Resampler:fillna
        Index:format,is_boolean,is_categorical,is_floating,is_integer,is_numeric,is_object
    """,
    ("scipy", "1.3"): "scipy.misc:imread,imresize,imsave,imshow,toimage,comb,factorial,logsumexp scipy.ndimage:imread",
    ("scipy", "1.9"): """
        scipy.stats:itemfreq,median_absolute_deviation scipy.signal:hanning scipy.linalg:pinv2
        scipy.spatial.distance:wminkowski
    """,
    ("scipy", "1.11"): "scipy.spatial.distance:kulsinski",
    ("scipy", "1.12"): """
        scipy:array,asarray,arange,linspace,zeros,ones,eye,dot,exp,log,sqrt,sin,cos,pi,mean,std,sum,interp,random
        scipy:rand,randn,polyfit,polyval,argmax,argmin scipy.stats:binom_test
    """,
    ("scipy", "1.13"): """
        scipy.linalg:tri,tril,triu
        scipy.signal:bartlett,blackman,blackmanharris,boxcar,chebwin,cosine,gaussian,hamming,hann,kaiser,triang,tukey
    """,
    ("scipy", "1.14"): "scipy.integrate:cumtrapz,simps,trapz spmatrix:A,H",
    ("scipy", "1.15"): """
        scipy.integrate:quadrature,romberg scipy.signal:cwt,morlet,morlet2,ricker
        scipy.misc:ascent,central_diff_weights,derivative,electrocardiogram,face
    """,
    ("scipy", "1.17"): "scipy.linalg:kron scipy.special:sph_harm,lpmn,lpn",
    ("sklearn", "0.20"): "sklearn:cross_validation,grid_search,learning_curve",
    ("sklearn", "0.22"): "sklearn.preprocessing:Imputer sklearn.datasets:fetch_mldata",
    ("sklearn", "0.23"): "sklearn.externals:joblib,six sklearn.metrics:jaccard_similarity_score,calinski_harabaz_score",
    ("sklearn", "0.24"): """
        sklearn.datasets:samples_generator,base sklearn.linear_model:base,logistic,ridge,stochastic_gradient
        sklearn.ensemble:forest,gradient_boosting sklearn.tree:tree,export sklearn.svm:classes
        sklearn.preprocessing:data,label sklearn.neighbors,sklearn.metrics:classification sklearn.metrics:scorer
        sklearn.feature_extraction:stop_words sklearn.utils:testing,safe_indexing sklearn.cluster:k_means_
    """,
    ("sklearn", "1.1"): "_BaseDiscreteNB,OneVsRestClassifier:coef_,intercept_",
    ("sklearn", "1.2"): """
        sklearn.datasets:load_boston sklearn.inspection:plot_partial_dependence
        sklearn.metrics:plot_confusion_matrix,plot_precision_recall_curve,plot_roc_curve,plot_det_curve
        CountVectorizer,DictVectorizer,OneHotEncoder,PolynomialFeatures,FeatureUnion,ColumnTransformer:get_feature_names
        BaseDecisionTree,BaseForest:n_features_
    """,
    ("sklearn", "1.3"): "sklearn.metrics:SCORERS sklearn.neighbors:DistanceMetric BaseGradientBoosting:loss_",
    ("sklearn", "1.4"): "BaseEnsemble:base_estimator_ PCA:n_features_",
    ("sklearn", "1.7"): "sklearn.utils:parallel_backend",
    ("matplotlib", "3.1"): "matplotlib.mlab:normpdf,bivariate_normal,PCA matplotlib.pyplot,Axes:hold",
    ("matplotlib", "3.4"): "Colorbar:set_clim,get_clim matplotlib.colors:DivergingNorm",
    ("matplotlib", "3.6"): "FigureCanvasBase:set_window_title",
    ("matplotlib", "3.8"): "Tick:label Axes3D:w_xaxis,w_yaxis,w_zaxis,dist",
    ("matplotlib", "3.9"): "matplotlib.cm,matplotlib.pyplot:register_cmap matplotlib.cm:get_cmap Legend:legendHandles",
    ("matplotlib", "3.10"): "FigureCanvasAgg:tostring_rgb ContourSet:collections",
    ("matplotlib", "3.11"): "matplotlib.pyplot,Axes:plot_date",
    ("torch", "1.8"): "torch:rfft,irfft,ifft",
    ("torch", "1.9"): "torch.autograd.gradcheck:zero_gradients",
    ("torch", "1.13"): """
        _BaseDataLoaderIter:next torch,Tensor:eig,lstsq,solve,symeig torch:matrix_rank
    """,
    ("torch", "2.0"): "torch:_six",
    ("python", "3.8"): "time:clock",
    ("python", "3.9"): "fractions:gcd base64:encodestring,decodestring Thread:isAlive",
    ("python", "3.10"): """
        collections:Callable,Collection,Container,Generator,Hashable,Iterable,Iterator,Mapping,MutableMapping
        collections:MutableSequence,MutableSet,Sequence,Set,Sized
    """,
    ("python", "3.11"): "inspect:getargspec,formatargspec asyncio:coroutine",
    ("python", "3.12"): """
        :imp,distutils,asyncore,asynchat configparser:SafeConfigParser
        TestCase:assertEquals,assertNotEquals,assertAlmostEquals,assertRaisesRegexp,assert_
    """,
    ("python", "3.13"): ":aifc,audioop,cgi,imghdr,sndhdr,pipes,lib2to3 unittest:makeSuite",
}

ADDED_NAMES: dict[Release, str] = {
    ("numpy", "1.25"): "numpy:exceptions,dtypes",
    ("numpy", "2.0"): """
        numpy:_core,trapezoid,concat,pow,permute_dims,astype,vecdot,matrix_transpose,acos,asin,atan,atan2,strings
        numpy:unique_counts,unique_values,bool,long numpy.linalg:vector_norm,matrix_norm,svdvals ndarray:mT
    """,
    ("pandas", "2.1"): "DataFrame:map",
    ("pandas", "2.2"): "Series:case_when",
    ("pandas", "3.0"): "pandas:col",
    ("scipy", "1.10"): "scipy:datasets",
    ("sklearn", "1.3"): "sklearn.cluster:HDBSCAN sklearn.preprocessing:TargetEncoder",
    ("sklearn", "1.4"): "sklearn.metrics:root_mean_squared_error,root_mean_squared_log_error",
    ("sklearn", "1.5"): "sklearn.model_selection:TunedThresholdClassifierCV,FixedThresholdClassifier",
    ("sklearn", "1.6"): "sklearn:frozen sklearn.utils.validation:validate_data",
    ("matplotlib", "3.8"): "matplotlib.pyplot,Axes:ecdf",
    ("python", "3.12"): "itertools:batched math:sumprod typing:override,TypeAliasType random:binomialvariate Path:walk",
    ("python", "3.13"): "copy:replace math:fma typing:ReadOnly,TypeIs warnings:deprecated os:process_cpu_count",
    ("python", "3.14"): ":annotationlib,compression heapq:heapify_max,heappush_max,heappop_max uuid:uuid7",
}

# The owner is a function, a method or a class. The member is a keyword argument.
REMOVED_KEYWORDS: dict[Release, str] = {
    ("numpy", "1.24"): "histogram,histogram2d,histogramdd:normed",
    ("numpy", "2.4"): """
        percentile,quantile,nanpercentile,nanquantile:interpolation reshape:newshape corrcoef:bias,ddof save:fix_imports
    """,
    ("pandas", "2.0"): """
        read_csv,read_table:error_bad_lines,warn_bad_lines,prefix read_csv,read_table,read_excel,groupby:squeeze
        read_csv,read_table,read_excel:mangle_dupe_cols date_range,bdate_range:closed to_csv:line_terminator
        describe:datetime_is_numeric info:null_counts resample,Grouper:base,loffset to_excel:encoding
        sum,mean,median,min,max,std,var,count,any,all:level factorize:na_sentinel get_loc:method
        set_axis,add_categories,remove_categories,rename_categories,reorder_categories,set_categories:inplace
    """,
    ("pandas", "3.0"): """
        read_csv,read_table:delim_whitespace,date_parser,keep_date_col,verbose
        read_csv,read_table,to_datetime:infer_datetime_format fillna,replace,align:method replace,pct_change:limit
        fillna,ffill,bfill,interpolate:downcast groupby,rolling,expanding,ewm,resample:axis resample:kind
    """,
    ("scipy", "1.11"): "solve:sym_pos",
    ("scipy", "1.14"): "eigh,eigvalsh:eigvals,turbo pinv:cond,rcond firwin:nyq simpson:even cg,gmres,bicgstab:tol",
    ("sklearn", "0.22"): "OneHotEncoder:categorical_features,n_values",
    ("sklearn", "0.24"): """
        GridSearchCV,RandomizedSearchCV:iid IsolationForest:behaviour
        DecisionTreeClassifier,DecisionTreeRegressor,GradientBoostingClassifier,GradientBoostingRegressor:presort
    """,
    ("sklearn", "1.0"): """
        KMeans:n_jobs,precompute_distances
        DecisionTreeClassifier,DecisionTreeRegressor,RandomForestClassifier,RandomForestRegressor:min_impurity_split
    """,
    ("sklearn", "1.2"): """
        LinearRegression,Ridge,RidgeCV,RidgeClassifier,Lasso,LassoCV,ElasticNet,ElasticNetCV,BayesianRidge:normalize
        NMF:alpha
    """,
    ("sklearn", "1.3"): "SimpleImputer:verbose calibration_curve:normalize TSNE:square_distances",
    ("sklearn", "1.4"): """
        OneHotEncoder:sparse AgglomerativeClustering:affinity Lars,LassoLars:normalize
        AdaBoostClassifier,AdaBoostRegressor,BaggingClassifier,BaggingRegressor,CalibratedClassifierCV:base_estimator
    """,
    ("sklearn", "1.5"): "log_loss:eps BayesianRidge,ARDRegression:n_iter",
    ("sklearn", "1.6"): """
        mean_squared_error,mean_squared_log_error:squared make_scorer:needs_proba,needs_threshold
        cross_val_score,cross_val_predict,cross_validate:fit_params
    """,
    ("sklearn", "1.7"): "TSNE:n_iter RidgeCV,RidgeClassifierCV:store_cv_values precision_recall_curve:probas_pred",
    ("sklearn", "1.8"): """
        LogisticRegression,LogisticRegressionCV:multi_class AdaBoostClassifier:algorithm
        check_array,check_X_y:force_all_finite
    """,
    ("sklearn", "1.9"): "LassoCV,ElasticNetCV:n_alphas RocCurveDisplay:estimator_name",
    ("matplotlib", "3.1"): "hist:normed",
    ("matplotlib", "3.5"): """
        annotate:s set_xscale,set_yscale,loglog,semilogx,semilogy:basex,basey,nonposx,nonposy use:warn
        LogScale:basex,basey,nonposx,nonposy
    """,
    ("matplotlib", "3.6"): "gca:projection",
    ("matplotlib", "3.7"): "grid:b",
    ("matplotlib", "3.8"): "stem:use_line_collection",
    ("matplotlib", "3.11"): "boxplot:labels",
    ("torch", "2.7"): """
        ReduceLROnPlateau,StepLR,MultiStepLR,ExponentialLR,LambdaLR,LinearLR,CyclicLR,OneCycleLR:verbose
        CosineAnnealingLR,CosineAnnealingWarmRestarts,ConstantLR,MultiplicativeLR,PolynomialLR:verbose
    """,
}

ADDED_KEYWORDS: dict[Release, str] = {
    ("numpy", "2.0"): "sort,argsort:stable std,var:correction asarray:copy",
    ("pandas", "2.1"): "stack:future_stack",
    ("sklearn", "1.2"): "OneHotEncoder:sparse_output AdaBoostClassifier,BaggingClassifier,BaggingRegressor:estimator",
    ("sklearn", "1.5"): "TSNE:max_iter",
    ("matplotlib", "3.9"): "boxplot:tick_labels",
}

_INVALID_OPTION = r"The '{}' parameter of (?:{}) must be .* Got '(?:{})' instead"

# Regular expressions for the text "ExceptionType: message" of behaviour that became an error.
REMOVED_BEHAVIOURS: dict[Release, tuple[str, ...]] = {
    ("numpy", "1.24"): (r"^TypeError: arrays to stack must be passed as a \"sequence\"",),
    ("numpy", "2.0"): (
        r"^OverflowError: Python integer -?\d+ out of bounds for u?int",
        r"^ValueError: Unable to avoid copy while creating an array",
    ),
    ("numpy", "2.2"): (r"^ValueError: The truth value of an empty array is ambiguous",),
    ("numpy", "2.3"): (r"^ValueError: The binary mode of fromstring is removed",),
    ("pandas", "1.4"): (r"^OptionError: '?Pattern matched multiple keys",),
    ("pandas", "2.0"): (
        r"^TypeError: (DataFrame|Series|NDFrame)\.(drop|dropna|any|pivot|sort_values|sort_index|fillna|ffill"
        r"|reset_index|set_index|drop_duplicates)\(\) takes .* positional argument",
        r"^TypeError: (concat|read_csv|StringMethods\.r?split)\(\) takes .* positional argument",
        r"^ValueError: Cannot subset columns with a tuple with more than one element",
        r"^ValueError: Multi-dimensional indexing \(e\.g\. `obj\[:, None\]`\) is no longer supported",
        r"^TypeError: Passing a (set|dict) as an indexer is not supported",
        r"^ValueError: (columns|index) cannot be a set",
        r"^ValueError: Inclusive has to be either string of",
        r"^TypeError: Casting to unit-less dtype 'datetime64' is not supported",
        r"^ValueError: Cannot convert from timedelta64\[\w+\] to timedelta64\[[DhmMY]\]",
        r"^ValueError: Value must be a nonnegative integer or None",
    ),
    ("pandas", "3.0"): (
        r"^ValueError: Invalid frequency: \d*(H|T|S|L|M|Q|Y|A|AS|BM)\b",
        r"^ValueError: '(M|Q|Y)' is no longer supported for offsets",
        r"^TypeError: Invalid value '.*' for dtype '(u?int\d+|float\d+|bool|str)'",
        r"^OptionError: .*use_inf_as_na",
    ),
    ("scipy", "1.11"): (r"^TypeError: Argument `a` is not recognized as numeric",),
    ("scipy", "1.14"): (r"^NotImplementedError: `interp2d` has been removed",),
    ("sklearn", "1.0"): (
        r"^TypeError: (KMeans|KFold|StratifiedKFold|GridSearchCV|KNeighborsClassifier|PolynomialFeatures)"
        r"\.__init__\(\) takes (from \d to )?[23] positional arguments but [345] ",
    ),
    ("sklearn", "0.24"): (r"^ValueError: Setting a random_state has no effect since shuffle is False",),
    ("sklearn", "1.2"): (
        r"(?s)^ImportError: \s*`load_boston` has been removed",
        r"^TypeError: np\.matrix is not supported",
        r"^TypeError: Feature names are only supported if all input features have string names",
        r"^ValueError: The feature names should match those that were passed during fit\.\nFeature names must be in",
        _INVALID_OPTION.format("criterion", r"\w+Regressor|GradientBoostingClassifier", "mse|mae"),
        _INVALID_OPTION.format("loss", r"SGD\w+|\w*GradientBoostingRegressor", "squared_loss|ls|lad|least_squares"),
    ),
    ("sklearn", "1.3"): (
        _INVALID_OPTION.format("loss", "SGDClassifier|GradientBoostingClassifier", "log|deviance"),
        _INVALID_OPTION.format("max_features", r"(RandomForest|ExtraTrees?|DecisionTree|GradientBoosting)\w+", "auto"),
        _INVALID_OPTION.format("algorithm", "KMeans", "auto|full"),
        r"(?s)^ValueError: node array from the pickle has an incompatible dtype.*missing_go_to_left"
        r".*- got(?!.*missing_go_to_left)",
    ),
    ("sklearn", "1.4"): (_INVALID_OPTION.format("penalty", r"LogisticRegression|SGD\w+", "none"),),
    ("sklearn", "1.8"): (r"The 'liblinear' solver does not support multiclass classification",),
    ("matplotlib", "3.3"): (r"^ValueError: The number of FixedLocator locations",),
    ("matplotlib", "3.8"): (
        r"^OSError: 'seaborn(-(bright|colorblind|dark|dark-palette|darkgrid|deep|muted|notebook|paper|pastel|poster"
        r"|talk|ticks|white|whitegrid))?' is not a valid package style",
        r"^ValueError: Unable to determine Axes to steal space for Colorbar",
    ),
    ("torch", "1.13"): (r"^RuntimeError: This function was deprecated since version 1\.9 and is now removed",),
    ("torch", "2.0"): (r"^RuntimeError: stft requires the return_complex parameter",),
    ("torch", "2.6"): (r"^UnpicklingError: Weights only load failed",),
    ("python", "3.11"): (
        r"^ValueError: invalid mode: 'rU'",
        r"^TypeError: Population must be a sequence\.\s+For dicts or sets",
        r"^TypeError: Random\.shuffle\(\) takes 2 positional arguments but 3",
        r"^ValueError: Exceeds the limit \(\d+( digits)?\) for integer string conversion",
        r"^ValueError: mutable default <class 'numpy\.ndarray'> for field",
    ),
}

# Errors that ordinary mistakes also raise. Each entry has a pattern for the text of the error and one for the source
# of the failing line.
REMOVED_LINE_BEHAVIOURS: tuple[tuple[Release, str, str], ...] = (
    (("pandas", "3.0"), r"^ValueError: invalid error value specified", r"errors\s*=\s*.ignore"),
    (("pandas", "3.0"), r"^AssertionError", r"to_datetime\(.*errors\s*=\s*.ignore"),
    (("scipy", "1.11"), r"^IndexError: invalid index to scalar variable", r"\bmode(\(.*\)\[0\])?\["),
    (("python", "3.10"), r"^TypeError: '(numpy\.)?float\d*' object cannot be interpreted", r"\bfactorial\("),
)

# The same, with a pattern for the source of the whole file or notebook cell.
REMOVED_FILE_BEHAVIOURS: tuple[tuple[Release, str, str], ...] = (
    (("pandas", "2.0"), r"numpy boolean subtract|can't convert np\.ndarray of type numpy\.object_", r"get_dummies\("),
    (("pandas", "3.0"), r"^ValueError: (assignment destination|(output )?array) is read-only", r"\.values\b|to_numpy"),
)
