"""Save each estimator and scenario that has no file in `saved/` yet: `python -m tests.contract.save_reference_models`.

Those files stand for what users have on disk, so this never replaces one.
"""

from pathlib import Path

import numpy as np

import sprylearn
from tests.contract.saved_scenarios import SCENARIOS, compute_scenario_results
from tests.contract.spec import all_cases

SAVED = Path(__file__).parent / "saved"

if __name__ == "__main__":
    for case in all_cases():
        path = SAVED / f"{case.name}.spry"
        if not path.exists():
            model, X, _ = case.fitted(n=48)
            sprylearn.save(model, path)
            np.savez(path.with_suffix(".npz"), X=X[:12], **case.outputs(model, X[:12]))
            print("wrote", path.name)
    for name, scenario in SCENARIOS.items():
        path = SAVED / "scenarios" / f"{name}.spry"
        if not path.exists():
            model = scenario.fit_model()
            sprylearn.save(model, path)
            np.savez(path.with_suffix(".npz"), **compute_scenario_results(name, model))
            print("wrote", path.name)
