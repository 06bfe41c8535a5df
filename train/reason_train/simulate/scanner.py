"""B-mode image formation for a curvilinear probe: scattering, log compression and scan conversion."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import cv2
import numpy as np

from reason_sdk.core.contour import rasterize_contour
from reason_sdk.core.enums import View
from reason_sdk.core.types import Box, FloatArray, GrayImage, Mask, Spacing
from reason_sdk.errors import InputError
from reason_train.simulate.anatomy import create_anatomy
from reason_train.simulate.subject import Subject
from reason_train.simulate.tissue import Tissue, draw_anatomy

MIN_SIDE_LENGTH, MAX_SIDE_LENGTH = 32, 4096


@dataclass(frozen=True, eq=False)
class Frame:
    """A simulated frame with its ground truth."""

    pixels: GrayImage = field(repr=False)
    contour: FloatArray = field(repr=False)
    """The serosa, as (x, y) points in pixels."""
    spacing_cm: Spacing
    region: Box
    area_cm2: float
    depth_cm: float
    time_s: float

    @property
    def mask(self) -> Mask:
        return rasterize_contour(self.contour, self.pixels.shape)


@dataclass(frozen=True)
class Probe:
    """The sector's geometry. Beams diverge from an apex `radius_cm` above the center of the probe's face."""

    radius_cm: float
    half_angle: float
    depth_cm: float


def render(
    subject: Subject,
    view: View | str,
    *,
    shape: tuple[int, int] = (240, 320),
    depth_cm: float | None = None,
    contraction: float = 0.0,
    time_s: float = 0.0,
    pixel_aspect: float = 1.0,
    seed: int = 0,
    text: bool = False,
) -> Frame:
    """Render one B-mode frame. The same arguments always give the same pixels.

    Args:
        subject: The patient.
        view: "rld" or "sup".
        shape: The frame's (height, width), each from 32 to 4,096 pixels.
        depth_cm: The scanner's depth setting, at least 2. None selects a depth that includes the aorta.
        contraction: The peristaltic contraction, from 0 at rest to 1 at its peak.
        time_s: The time, which sets the phases of respiration and of the aortic pulse.
        pixel_aspect: A pixel's height divided by its width, from 0.25 to 4.
        seed: A random seed that affects only speckle and noise.
        text: Whether to burn in labels and a depth ruler.

    Returns:
        The pixels, with the antrum's true contour, area and the pixel spacing.

    Raises:
        InputError: `shape`, `depth_cm`, `contraction` or `pixel_aspect` is out of range.
        ValueError: `view` is not a view, or `seed` is negative.
    """
    if not MIN_SIDE_LENGTH <= min(shape) <= max(shape) <= MAX_SIDE_LENGTH:
        raise InputError(
            f"Each side of shape={shape} must be from {MIN_SIDE_LENGTH} to {MAX_SIDE_LENGTH} pixels."
        )
    if not (0 <= contraction <= 1 and 0.25 <= pixel_aspect <= 4 and (depth_cm is None or depth_cm >= 2)):
        raise InputError(
            f"contraction={contraction} must be from 0 to 1, pixel_aspect={pixel_aspect} from 0.25 to 4, "
            f"and depth_cm={depth_cm} None or at least 2."
        )
    view = View(view)
    anatomy = create_anatomy(subject, view, contraction, time_s)
    probe_uniform = np.random.default_rng([subject.seed, 3]).uniform
    rng = np.random.default_rng([subject.seed, 4, list(View).index(view)])
    default_depth_cm = round(create_anatomy(subject, view, 0, 0).aorta_z + rng.uniform(1.5, 5.5))
    probe = Probe(
        probe_uniform(4.5, 6.2), math.radians(probe_uniform(29, 38)), float(depth_cm or default_depth_cm)
    )

    sample_count = int(np.clip(0.9 * shape[0], 200, 440))
    step_cm = probe.depth_cm / sample_count
    depth = (np.arange(sample_count, dtype=np.float32)[:, None] + 0.5) * step_cm
    angle = np.linspace(-probe.half_angle, probe.half_angle, 88 + sample_count // 3, dtype=np.float32)
    apex_distance = depth + probe.radius_cm
    tissue = Tissue(
        apex_distance * np.sin(angle), apex_distance * np.cos(angle) - probe.radius_cm, step_cm, rng
    )
    draw_anatomy(tissue, anatomy, depth * np.cos(angle))
    beams = _simulate_beams(tissue, probe, depth, np.random.default_rng([subject.seed, 5, seed]))

    pixels, origin, spacing, region = _scan_convert_beams(beams, probe, shape, pixel_aspect)
    if text:
        _draw_annotations(pixels, probe, origin, spacing, region)
    contour = (anatomy.antrum.compute_contour() / spacing[::-1] + origin).astype(np.float32)
    return Frame(pixels, contour, spacing, region, anatomy.antrum.area, probe.depth_cm, time_s)


def render_loop(
    subject: Subject,
    view: View | str,
    frames: int,
    *,
    frame_time_s: float = 0.1,
    start_s: float = 0.0,
    **options: Any,
) -> Iterator[Frame]:
    """Lazily render a cine loop with peristalsis, respiration and the aortic pulse.

    Args:
        subject: The patient.
        view: "rld" or "sup".
        frames: The number of frames.
        frame_time_s: The interval between frames.
        start_s: The time of the first frame.
        **options: Keyword arguments of `render`, except `contraction` and `time_s`. `seed` applies to the
            first frame, and increases by 1 per frame.

    Returns:
        An iterator that renders each frame when it is requested.

    Raises:
        InputError: During iteration, if one of `options` is out of range.
    """
    first_seed = options.pop("seed", 0)
    for index in range(frames):
        time_s = start_s + index * frame_time_s
        contraction = subject.contraction(time_s)
        yield render(
            subject, view, contraction=contraction, time_s=time_s, seed=first_seed + index, **options
        )


def _simulate_beams(
    tissue: Tissue, probe: Probe, depth: FloatArray, noise_rng: np.random.Generator
) -> FloatArray:
    """Gray levels along the beams, after scattering, attenuation, PSF convolution and log compression."""
    uniform, field_shape = tissue.rng.uniform, (*tissue.x.shape, 2)
    gain, dynamic_range, attenuation_db_per_cm = uniform(-4, 4), uniform(50, 64), uniform(0.2, 0.9)
    focus_cm, noise_db, smoothing = uniform(4, 8), uniform(-42, -32), uniform(0.1, 0.5)
    gamma = uniform(1.5, 2.1)
    beam_positions = np.linspace(-1, 1, field_shape[1], dtype=np.float32)
    # Acoustic coupling is weakest at the ends of the probe's face.
    coupling_loss_db = uniform(0, 14) * np.abs(beam_positions) ** 8
    shadow_db = cv2.blur(np.cumsum(tissue.attenuation, axis=0) * tissue.step_cm, (3, 1))
    level_db = tissue.echo_db - np.maximum(shadow_db, -8) - attenuation_db_per_cm * depth - coupling_loss_db
    # Reverberation in the abdominal wall causes near-field haze.
    haze = 10 ** ((uniform(-26, -14) - 2.0 * depth) / 20)
    amplitude = np.exp(level_db * (math.log(10) / 20))
    amplitude += haze + 0.05 * cv2.blur(amplitude, (25, 1))  # Side lobes leak into anechoic regions.
    scatterers = 0.8 * tissue.rng.standard_normal(field_shape, np.float32) + 0.6 * noise_rng.standard_normal(
        field_shape, np.float32
    )
    scatter_field = scatterers * amplitude[..., None]

    # The beam is narrowest at the focus. Its width in cm also grows as the beams diverge.
    axial_sigma, lateral_sigma = (
        max(0.026 / tissue.step_cm, 0.5),
        0.005 * field_shape[1] / (2 * probe.half_angle),
    )
    defocus = np.clip(np.abs(depth - focus_cm) / 9, 0, 1)
    power = np.zeros_like(amplitude)
    for width, weight in ((lateral_sigma, 1 - defocus), (2 * lateral_sigma, defocus)):
        echo = cv2.GaussianBlur(scatter_field, (0, 0), sigmaX=width, sigmaY=axial_sigma)
        power += (echo[..., 0] ** 2 + echo[..., 1] ** 2) * (weight * (2 * math.pi * width * axial_sigma))
    power += noise_rng.standard_exponential(field_shape[:2], np.float32) * 10 ** (
        (noise_db + 0.7 * depth) / 10
    )
    power += smoothing * (cv2.GaussianBlur(power, (0, 0), 1.0) - power)  # Speckle reduction.
    brightness = np.clip((10 * np.log10(power) + gain - 25) / dynamic_range + 1, 0, 1)
    return 6 + 249 * brightness**gamma


def _scan_convert_beams(
    beams: FloatArray, probe: Probe, shape: tuple[int, int], pixel_aspect: float
) -> tuple[GrayImage, tuple[float, float], Spacing, Box]:
    """The frame, the (x, y) position of the center of the probe's face, the spacing and the sector's box."""
    height, width = shape
    face_height_cm = probe.radius_cm * (1 - math.cos(probe.half_angle))
    half_width = (probe.radius_cm + probe.depth_cm) * math.sin(probe.half_angle)
    # As on a scanner, a wide sector is cropped at its corners before it is scaled down.
    row_cm = max((face_height_cm + probe.depth_cm) / (0.88 * height), 1.9 * half_width / width * pixel_aspect)
    column_cm = row_cm / pixel_aspect
    origin = ((width - 1) / 2, 0.08 * height + face_height_cm / row_cm)
    x0 = max(math.floor(origin[0] - half_width / column_cm), round(0.03 * width))
    y0, x1, y1 = math.floor(0.08 * height), width - 1 - x0, math.ceil(origin[1] + probe.depth_cm / row_cm)
    y1 = min(y1, height - 1)
    x = (np.arange(x0, x1 + 1, dtype=np.float32) - origin[0]) * column_cm
    z = (np.arange(y0, y1 + 1, dtype=np.float32)[:, None] - origin[1]) * row_cm + probe.radius_cm
    beam_index = (np.arctan2(x, z) / probe.half_angle + 1) * ((beams.shape[1] - 1) / 2)
    sample_index = (np.sqrt(x * x + z * z) - probe.radius_cm) * (len(beams) / probe.depth_cm) - 0.5
    samples_per_pixel = row_cm * len(beams) / probe.depth_cm
    if samples_per_pixel > 1.3:
        beams = cv2.GaussianBlur(beams, (0, 0), 0.35 * samples_per_pixel)  # type: ignore[assignment,arg-type]
    pixels = np.zeros(shape, np.uint8)
    pixels[y0 : y1 + 1, x0 : x1 + 1] = cv2.remap(beams, beam_index, sample_index, cv2.INTER_LINEAR)  # type: ignore[arg-type]
    return pixels, origin, (row_cm, column_cm), (x0, y0, x1, y1)


def _draw_annotations(
    pixels: GrayImage, probe: Probe, origin: tuple[float, float], spacing: Spacing, region: Box
) -> None:
    height, width = pixels.shape
    labels = (
        ("SIMULATED - NOT A PATIENT", 0.02, 0.05),
        ("MI 0.9  TIs 0.3", 0.76, 0.05),
        ("C5-2", 0.02, 0.14),
        ("Abdomen", 0.02, 0.19),
        (f"{probe.depth_cm:.0f} cm", 0.86, 0.97),
    )
    for label, x, y in labels:
        position = (round(x * width), round(y * height))
        cv2.putText(
            pixels,
            label,
            position,
            cv2.FONT_HERSHEY_SIMPLEX,
            min(height, 0.75 * width) / 1000,
            (230,),
            1,
            cv2.LINE_AA,
        )
    for tick_cm in range(int(probe.depth_cm) + 1):
        row, length = round(origin[1] + tick_cm / spacing[0]), width // (80 if tick_cm % 5 == 0 else 160)
        pixels[row : row + 1, width - 2 - length : width - 1] = 200
    marker = (round(origin[0] - (probe.radius_cm * math.sin(probe.half_angle) + 1) / spacing[1]), region[1])
    cv2.circle(pixels, marker, max(height // 100, 1), (220,), cv2.FILLED)
