# The image that workers run in. It holds no lab. `grader` builds it on first use.
# BASE needs Python 3.11 or later with venv, and libseccomp2.
ARG BASE=python:3.11-slim-bookworm

FROM ${BASE} AS installer
# With a `wheels` folder in the context, the build needs no network.
COPY constraints.txt wheel[s] /wheels/
RUN python3 -m venv /opt/venv \
    && if ls /wheels/*.whl >/dev/null 2>&1; then export PIP_NO_INDEX=1 PIP_FIND_LINKS=/wheels; \
       else /opt/venv/bin/pip install --no-cache-dir --no-deps -c /wheels/constraints.txt \
            --index-url https://download.pytorch.org/whl/cpu torch; fi \
    && /opt/venv/bin/pip install --no-cache-dir -c /wheels/constraints.txt \
       torch numpy pandas scikit-learn matplotlib msgspec pyseccomp tqdm pytest ipython

# `grader` keeps this stage as an image of its own, and repeats only the last stage when its source changes.
FROM ${BASE} AS libraries
COPY --from=installer /opt/venv /opt/venv
ENV PYTHONPATH=/opt/worker
USER 65534:65534
ENTRYPOINT ["/opt/venv/bin/python", "-P", "-m", "grader.worker"]

FROM libraries
COPY grader /opt/worker/grader
