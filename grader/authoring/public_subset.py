"""Extraction of the public lab: the public checks, and the code that they depend on."""

from dataclasses import replace

from msgspec import structs

from grader.authoring.pytest_tree_shaking import extract_public_suite
from grader.authoring.tree_shaking import extract_reachable_code
from grader.labspec.config import LAYOUT_CHECK_ID, Variant
from grader.labspec.lab import Lab, select_executable_checks

PUBLIC_JUDGES_MODULE = "judges/public"


def extract_public_lab(lab: Lab) -> Lab:
    """Return `lab` with another seed and only its public checks, the code they reach and the public judges.

    data.py and hidden/ are dropped. The solution and those checks' variants remain, to compute the expected values.
    """
    tables = tuple(table for table in lab.config.check if table.public or table.id == LAYOUT_CHECK_ID)
    seed = -1 if lab.config.seed != -1 else -2  # reveals nothing about the lab's seed
    config = structs.replace(lab.config, check=tables, seed=seed, data_seed=0)
    checks = select_executable_checks(config.build_rubric())

    code = lab.get_module_files("checks")
    entry_path = "checks.py" if "checks.py" in code else "checks/__init__.py"
    files = extract_reachable_code(
        code, [(entry_path, check.name) for check in checks if not check.pytest and entry_path in code]
    )
    private_tests = [check.pytest for check in lab.checks if check.pytest and not check.public]
    files |= extract_public_suite(lab.tests, [check.pytest for check in checks if check.pytest], private_tests)
    if judges := lab.get_module_files(PUBLIC_JUDGES_MODULE):
        files |= judges | {"judges/__init__.py": b"from .public import *\n"}
    files |= {path: lab.files[path] for path in lab.files if path.startswith(("provided/", "starter/"))}

    variants = _restrict_variants(lab.variants, {check.id for check in checks})
    return replace(lab, files=files, config=config, rubric=config.build_rubric(), checks=checks, variants=variants)


def _restrict_variants(variants: tuple[Variant, ...], check_ids: set[str]) -> tuple[Variant, ...]:
    """Return the `variants` that apply to any of `check_ids`, with `checks` and `combined` restricted to match."""
    retained = []
    for variant in variants:
        if checks := tuple(check_id for check_id in variant.checks if check_id in check_ids):
            retained.append(structs.replace(variant, checks=checks))
    retained_ids = {variant.id for variant in retained}
    return tuple(
        structs.replace(variant, combined=tuple(base_id for base_id in variant.combined if base_id in retained_ids))
        for variant in retained
    )
