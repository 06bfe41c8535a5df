"""Simulated exams as scans, and assertions on their results."""

import functools

import numpy as np

from reason_sdk import read_scan
from reason_train.simulate import Subject, render, render_loop


@functools.cache
def render_exam(seed, volume_ml):
    subject = Subject.random(seed, volume_ml=volume_ml)
    return subject, render(subject, "rld"), render(subject, "sup")


def create_scan(frame, pixels=None, **options):
    return read_scan(frame.pixels if pixels is None else pixels, **{"spacing_cm": frame.spacing_cm} | options)


@functools.cache
def render_clip(subject, start_s, duration_s, view="rld", frame_time_s=0.5):
    return tuple(
        render_loop(
            subject, view, round(duration_s / frame_time_s), frame_time_s=frame_time_s, start_s=start_s
        )
    )


def create_clip_scan(frames, frame_time_s=0.5):
    return create_scan(
        frames[0], np.stack([frame.pixels for frame in frames]), axes="TYX", frame_time_s=frame_time_s
    )


def get_peak_contraction_time(subject):
    return 0.825 * subject.period_s


def get_causes(result):
    return [reason.cause.value for reason in result.reasons]


def get_warning_codes(result):
    return [warning.code.value for warning in result.warnings]
