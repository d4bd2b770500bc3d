"""Remembers the steps of Hydra's that depend only on the text of the YAML files.

The tests compose thousands of configs from the same few files. Each composition still reads its
files, picks its options and applies its overrides, and no code of runner's is skipped.
"""

import pickle
from functools import cache

import hydra
from hydra._internal import defaults_list
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra.core.config_store import ConfigStore
from omegaconf import OmegaConf, grammar_parser


def install(patch):
    if not hydra.__version__.startswith("1.3"):  # later releases run as they are
        return
    results = {}

    def remembered(key, make):
        """Gives a copy, since Hydra changes what it gets."""
        if key not in results:
            results[key] = pickle.dumps(make())
        return pickle.loads(results[key])

    def load(file, *more, real=OmegaConf.load, **options):
        if more or options or not hasattr(file, "seek"):
            return real(file, *more, **options)
        start, text = file.tell(), file.read()
        file.seek(start)
        return remembered(text, lambda: real(file))

    def merged(loader, defaults, repo, real=ConfigLoaderImpl._compose_config_from_defaults_list):
        has_schema = repo.get_schema_source().is_config
        paths = [each.config_path for each in defaults]
        key = repr((defaults, [(repo.load_config(path), has_schema(path)) for path in paths]))
        return remembered(key, lambda: real(loader, defaults, repo))

    def choices(overrides, *rest, real=defaults_list._create_interpolation_map):
        return remembered(repr((overrides.known_choices, rest)), lambda: real(overrides, *rest))

    patch.setattr(OmegaConf, "load", staticmethod(load))
    patch.setattr(ConfigLoaderImpl, "_compose_config_from_defaults_list", merged)
    patch.setattr(defaults_list, "_create_interpolation_map", choices)
    # Each composition copies the whole store, although the store copies whatever it hands out.
    patch.setattr(ConfigStore, "__deepcopy__", lambda store, _: store, raising=False)
    parse = cache(grammar_parser.parse)
    for module in ("base", "_utils"):
        patch.setattr(f"omegaconf.{module}.parse", parse)
