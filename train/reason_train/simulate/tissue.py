"""Rasterization of the anatomy to acoustic properties, sampled along the beams.

Each region is given as a signed distance in cm, positive inside.
"""

from collections.abc import Sequence

import cv2
import numpy as np

from reason_sdk.core.types import FloatArray
from reason_train.simulate.anatomy import Anatomy

FLUID_ECHO_DB = -38.0
FLUID_ATTENUATION = -2.2
"""Fluid attenuates less than the time-gain compensation assumes, which causes posterior enhancement."""


class Tissue:
    """Acoustic property maps, with one row per depth sample and one column per beam."""

    def __init__(self, x: FloatArray, z: FloatArray, step_cm: float, rng: np.random.Generator) -> None:
        self.x, self.z, self.step_cm, self.rng = x, z, step_cm, rng
        self.echo_db: FloatArray = np.zeros_like(x)
        """Backscatter, relative to liver."""
        self.attenuation: FloatArray = np.zeros_like(x)
        """Round-trip attenuation in dB/cm, relative to average tissue."""

    def sample_texture(self, width_cm: float, height_cm: float) -> FloatArray:
        """Smooth noise with a standard deviation of about 1, in body coordinates."""
        grid = self.rng.standard_normal((48, 48), np.float32)
        coordinates = self.x / width_cm, self.z / height_cm
        return 1.4 * cv2.remap(grid, *coordinates, cv2.INTER_LINEAR, borderMode=cv2.BORDER_WRAP)  # type: ignore[arg-type]

    def fill_region(
        self,
        distance: FloatArray,
        echo_db: FloatArray | float,
        attenuation: float = 0.0,
        edge_cm: float = 0.08,
    ) -> None:
        """Set a region's properties, blending linearly over `edge_cm` at its boundary."""
        weight = np.clip(distance / edge_cm + 0.5, 0, 1)
        self.echo_db += weight * (echo_db - self.echo_db)
        self.attenuation += weight * (attenuation - self.attenuation)

    def compute_incidence_cosine(self, distance: FloatArray) -> FloatArray:
        """The cosine between the beam and a region's inward normal: 1 on entry, -1 on exit."""
        return np.clip(np.gradient(distance, self.step_cm, axis=0), -1, 1)

    def draw_interface(
        self, distance: FloatArray, echo_db: FloatArray | float, width_cm: float = 0.07
    ) -> None:
        """Add a specular reflection at a region's boundary. It is weakest parallel to the beam."""
        weight = np.clip(1.5 - np.abs(distance) / width_cm, 0, 1) * (
            0.25 + 0.75 * self.compute_incidence_cosine(distance) ** 2
        )
        self.echo_db += weight * np.maximum(echo_db - self.echo_db, 0)

    def draw_vessel(self, distance: FloatArray, wall_db: float) -> None:
        self.fill_region(distance, FLUID_ECHO_DB + 8, FLUID_ATTENUATION / 2)
        self.draw_interface(distance + 0.05, wall_db)


def draw_anatomy(tissue: Tissue, anatomy: Anatomy, skin_depth: FloatArray) -> None:
    """Draw every organ into `tissue`. Later organs overwrite earlier ones."""
    x, z, uniform = tissue.x, tissue.z, tissue.rng.uniform
    coarse_noise, streak_noise = tissue.sample_texture(1.3, 0.7), tissue.sample_texture(0.8, 0.16)
    tissue.fill_region(np.ones_like(x), uniform(0, 5) + 3.4 * coarse_noise + 3.6 * streak_noise, 0.3)
    tissue.fill_region(
        anatomy.pancreas.compute_signed_distance(x, z), uniform(4, 9) + 0.8 * streak_noise, edge_cm=0.2
    )

    antrum = anatomy.antrum.compute_signed_distance(x, z)
    peritoneum_depth = skin_depth - anatomy.wall_cm
    aorta_offset = anatomy.aorta_z + anatomy.aorta_slope * x + 0.006 * x * x - z + 0.025 * coarse_noise
    liver = _intersect_regions(anatomy.liver.compute_signed_distance(x, z), -antrum - 0.16)
    liver = _intersect_regions(liver, aorta_offset - anatomy.aorta_radius - 0.5)
    tissue.fill_region(liver, uniform(-5, 0) + 0.5 * coarse_noise, -0.2)
    tissue.draw_interface(liver, 14)
    *branches, splenic = (vessel.compute_signed_distance(x, z) for vessel in anatomy.vessels)
    tissue.draw_vessel(np.maximum(np.minimum(np.maximum.reduce(branches), liver - 0.4), splenic), 10)

    _draw_great_vessels(tissue, anatomy, aorta_offset, streak_noise)
    for bowel_loop in anatomy.bowel:
        _draw_bowel_loop(tissue, bowel_loop.compute_signed_distance(x, z), coarse_noise, streak_noise)
    _draw_antrum(tissue, anatomy, antrum, coarse_noise)
    _draw_abdominal_wall(
        tissue, anatomy.wall_cm, skin_depth + 0.035 * coarse_noise, peritoneum_depth, streak_noise
    )


def _intersect_regions(first: FloatArray, second: FloatArray) -> FloatArray:
    """The intersection of two regions, with rounded corners: a smooth minimum."""
    return (first + second - np.sqrt((first - second) ** 2 + 0.02)) / 2


def _interpolate_layers(depth: FloatArray, edges: Sequence[float], levels: Sequence[float]) -> FloatArray:
    return np.interp(depth, edges, levels).astype(np.float32)


def _draw_great_vessels(
    tissue: Tissue, anatomy: Anatomy, aorta_offset: FloatArray, streak_noise: FloatArray
) -> None:
    """Draw the aorta, the superior mesenteric artery and the spine."""
    radius, origin_offset = anatomy.aorta_radius, tissue.x - anatomy.sma_origin_x
    sma_offset = (radius + 0.85) * (1 - np.exp(-np.maximum(origin_offset + 0.5, 0) / 0.9))
    sma = np.minimum(0.27 - 0.014 * origin_offset - np.abs(aorta_offset - sma_offset), origin_offset + 0.5)
    sma -= 0.12 * np.maximum(origin_offset - tissue.rng.uniform(3.5, 7), 0)  # The artery leaves the plane.
    tissue.draw_vessel(np.maximum(radius - np.abs(aorta_offset), sma), 15)
    vertebra = np.cos(tissue.x * (2 * np.pi / 3.6) + tissue.rng.uniform(0, 6))
    disc = np.clip((vertebra - 0.65) * 4, 0, 1)
    spine = -aorta_offset - radius - 0.55 + 0.1 * vertebra
    tissue.fill_region(spine, -6 + streak_noise, 5.0)
    tissue.attenuation += (np.abs(spine - 0.3) < 0.2) * (1 - disc) * 30
    tissue.draw_interface(spine, 17 - 10 * disc + 2 * streak_noise, 0.11)


def _draw_bowel_loop(
    tissue: Tissue, distance: FloatArray, coarse_noise: FloatArray, streak_noise: FloatArray
) -> None:
    """Draw a bowel loop. Intraluminal gas causes a hyperechoic cap and dirty shadowing."""
    gas = max(tissue.rng.uniform(-0.3, 1), 0)
    distance = distance + 0.05 * streak_noise
    tissue.fill_region(distance, -5 + 4 * coarse_noise, edge_cm=0.2)
    tissue.fill_region(distance - 0.2, 3 + 5 * gas + 3 * streak_noise, 12 * gas, edge_cm=0.15)
    tissue.draw_interface(distance - 0.27, 8 + (14 * gas + 2 * coarse_noise), 0.1)


def _draw_antrum(tissue: Tissue, anatomy: Anatomy, distance: FloatArray, coarse_noise: FloatArray) -> None:
    """Draw the serosa, muscularis propria, submucosa, muscularis mucosae, mucosal surface and lumen."""
    uniform, wall = tissue.rng.uniform, anatomy.antral_wall_cm
    muscle, submucosa, incidence = uniform(-22, -13), uniform(2, 9), tissue.compute_incidence_cosine(distance)
    wall_fraction = distance / wall
    folded_fraction = wall_fraction * (1 + 0.13 * wall * tissue.sample_texture(0.35, 0.35))
    edges = (0.0, 0.1, 0.42, 0.52, 0.62, 0.72, 0.84, 0.94)
    echo = _interpolate_layers(folded_fraction, edges, (0, muscle, muscle, submucosa, submucosa, -10, -10, 9))
    tissue.fill_region(
        distance, echo - 4 * (1 - incidence**2) * (echo > -8) + 1.5 * coarse_noise, -0.3, edge_cm=0.04
    )
    tissue.draw_interface(distance + 0.02, uniform(12, 18), 0.05)
    # Refraction at the lateral walls causes edge shadows.
    tissue.attenuation += uniform(1, 7) * ((np.abs(incidence) < 0.25) & (np.abs(distance - 0.08) < 0.12))
    lumen, bubble_noise = (folded_fraction - 1.04) * wall, tissue.sample_texture(0.17, 0.1)
    bubble_threshold, gas = uniform(2.5, 4.2), uniform(-1.5, 1)
    if anatomy.has_fluid:
        tissue.fill_region(
            lumen,
            FLUID_ECHO_DB + 48 * np.clip((bubble_noise - bubble_threshold) * 2.5, 0, 1),
            FLUID_ATTENUATION,
        )
    else:
        tissue.fill_region(lumen, -5 + 3 * bubble_noise)
    if gas > 0:  # Swallowed air collects under the anterior wall.
        pocket = np.minimum(0.1 - np.abs(lumen - 0.05), incidence - 1 + 0.09 * gas + 0.02 * coarse_noise)
        tissue.fill_region(pocket, 18, 45 * gas, edge_cm=0.05)


def _draw_abdominal_wall(
    tissue: Tissue, wall_cm: float, depth: FloatArray, peritoneum_depth: FloatArray, streak_noise: FloatArray
) -> None:
    """Draw the skin, fat, the rectus muscle in its sheath, and the peritoneum."""
    uniform = tissue.rng.uniform
    sheath = wall_cm - min(uniform(0.7, 1.1), 0.55 * wall_cm)
    edges = (0.0, 0.14, 0.24, sheath - 0.02, sheath + 0.1, wall_cm)
    fat, muscle = uniform(-9, -3), uniform(-13, -7)
    echo = _interpolate_layers(depth, edges, (15, 11, fat, fat, muscle, muscle))
    tissue.fill_region(-peritoneum_depth, echo + 3.6 * tissue.sample_texture(1.6, 0.09) + streak_noise, 0.4)
    for level, echo_db in ((0.55 * sheath, 5), (sheath, 13), (wall_cm - 0.22, 9), (wall_cm, 16)):
        tissue.draw_interface(depth - level, echo_db + 2 * streak_noise, 0.045)
