import json
from importlib import resources

from .losses import LOSSES

CONFIG = json.loads(resources.files(__name__).joinpath("config.json").read_text())
