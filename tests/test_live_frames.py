"""Frames as they arrive, and what a user may fix in advance to save time."""

from dataclasses import replace

import exact
import numpy as np
import pytest
from test_moving_objects import GRID, body, made, sources

from diffnaf import GeometryError, InputError, LiveReconstruction, Volume, reconstruct

OTHER = [(0.03, (4, 4, 0), (8, 14, 9), (0, 0, 30)), (0.03, (-12, -8, 3), (5, 5, 9), (0, 0, 0))]


def frame(number, parts=None):
    return exact.scan(sources(number, 9), parts or body(number))


def error(volume, parts):
    return exact.relative_error(np.asarray(volume), exact.values(GRID, parts))


@pytest.mark.parametrize("method", ["diff-naf-plus", "tv"])
def test_a_live_frame_follows_the_object_unless_that_is_another(method):
    live = LiveReconstruction(frame(2), method, grid=GRID, fast=True)
    volumes = [live(frame(number)) for number in (2, 3, 4)]
    assert [each.record["followed_error_ratio"] is None for each in volumes] == [True, False, False]
    alone = reconstruct(frame(4), method, grid=GRID, fast=True)
    assert 20 * np.log10(error(volumes[-1], body(4)) / error(alone, body(4))) < 1
    assert error(volumes[-1], body(4)) < 0.5 * error(volumes[-2], body(4))

    with pytest.raises(GeometryError):
        live(replace(frame(5), line_integrals=frame(5).line_integrals * np.arange(1, 10)[:, None, None] ** 2 / 30))
    other = frame(5, OTHER)
    assert np.array_equal(live(other).values, reconstruct(other, method, grid=GRID, fast=True).values)


def test_a_fast_series_is_the_live_frames(tmp_path):
    frames = [frame(number) for number in (2, 3, 4)]
    film, _ = made(frames, tmp_path / "film.npy", method="tv", fast=True, report=tmp_path / "film.html")
    live = LiveReconstruction(frames[1], "tv", grid=GRID, fast=True)
    assert np.array_equal(film, [live(each).values for each in frames])
    assert "2 frames go on from the one before" in (tmp_path / "film.html").read_text("utf-8")


def test_a_stated_tv_weight_is_used_without_a_search(sparse_scan):
    stages = set()
    volume = reconstruct(sparse_scan, size=16, tv_weight=0.004, progress=lambda stage, *_: stages.add(stage))
    assert volume.record["tv_weight"] == 0.004
    assert "Refining" in stages
    assert not any("weight" in stage for stage in stages)
    for method, weight in ("tv", 0), ("tv", np.nan), ("sart", 0.01):
        with pytest.raises(InputError, match="`tv_weight`"):
            reconstruct(sparse_scan, method, size=16, tv_weight=weight)


def test_a_start_helps_in_any_unit_and_a_wrong_one_leaves_no_trace():
    def fitted(start):
        return reconstruct(frame(0), "tv", grid=GRID, tv_weight=0.004, iterations=2, start=start)

    plain, right = fitted(None), Volume(exact.values(GRID, body(0)), GRID)
    for start in right, right.in_hounsfield_units(0.02):
        assert error(fitted(start), body(0)) < 0.8 * error(plain, body(0))
    assert np.array_equal(fitted(Volume(exact.values(GRID, OTHER), GRID)).values, plain.values)
