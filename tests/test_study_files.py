import logging

from diffnaf.runtime.settings import Variant
from diffnaf.study.plan import read_plan

STUDY = """Views = "6"
seconds = 9
subjects.a.volume = "a.nii"
refiners.own = { volumes = "train", validate = ["b"], noise-branch = "False" }
[methods]
tv = { seconds = 4, rounds = 2, iterations = 5, smoothing = 0 }
naf = { smoothing = 0 }
short = { method = "NAF", seconds = 1 }
"""


def test_a_method_is_given_only_the_options_that_it_takes(tmp_path, caplog):
    (tmp_path / "study.toml").write_text(STUDY)
    with caplog.at_level(logging.INFO, "diffnaf"):
        plan = read_plan(tmp_path / "study.toml")
    assert plan.options("tv") == {"method": "tv", "iterations": 5, "variant": Variant()}
    assert plan.options("naf") == {"method": "naf", "seconds": 9, "variant": Variant(smoothing=0)}
    assert plan.options("short")["seconds"] == 1
    assert caplog.messages == ["The method tv takes no rounds or seconds or smoothing, which is left out."]
    assert (plan.views, plan.seeds, plan.reference) == ([6], [0], "tv")
    assert plan.refiners == {"own": {"volumes": ["train"], "validate": ["b"], "noise_branch": False}}
