"""The tissue region and pixel spacing in a DICOM header's Sequence of Ultrasound Regions."""

from dataclasses import dataclass, field

from pydicom import Dataset

from reason_sdk.core.types import Box, Spacing
from reason_sdk.errors import InputError
from reason_sdk.inputs.limits import MIN_SIDE_LENGTH, parse_spacing
from reason_sdk.inputs.readers.dicom.attributes import has_color_flow_image_type

SPATIAL_FORMAT_2D = 1
DATA_TYPE_TISSUE, DATA_TYPE_COLOR_FLOW = 1, 2
UNITS_CM = 3
LOCATION_KEYWORD_SUFFIXES = ("MinX0", "MinY0", "MaxX1", "MaxY1")


@dataclass(frozen=True)
class TissueRegion:
    box: Box | None = None
    spacing_cm: Spacing | None = None
    scale_note: str | None = None
    """Why `spacing_cm` is None."""
    apex: tuple[float, float] | None = field(default=None, compare=False)
    """The reference pixel (x, y), in the frame's pixels."""


def select_tissue_region(header: Dataset, requested_region: Box | int | None) -> TissueRegion:
    """The only 2D tissue region, or the one that `requested_region` numbers or lies inside."""
    declared_regions = [
        _parse_region_item(item, header.Rows, header.Columns)
        for item in header.get("SequenceOfUltrasoundRegions") or ()
        if (item.get("RegionSpatialFormat"), item.get("RegionDataType"))
        == (SPATIAL_FORMAT_2D, DATA_TYPE_TISSUE)
    ]
    regions = list(dict.fromkeys(region for region in declared_regions if region.box))
    if stale_regions := [region for region in declared_regions if not region.box and region.scale_note]:
        return stale_regions[0]
    regions = [inner for inner in regions if not any(_is_subregion(inner, outer) for outer in regions)]
    if isinstance(requested_region, int):
        if not 1 <= requested_region <= len(regions):
            raise InputError(
                f"The header has no tissue region {requested_region}: it declares {len(regions)}, "
                "numbered from 1."
            )
        return regions[requested_region - 1]
    if requested_region is not None and len(regions) > 1:
        x0, y0, x1, y1 = requested_region
        inset_box = (x0 + 1, y0 + 1, x1 - 1, y1 - 1)
        regions = [region for region in regions if region.box == requested_region] or [
            region for region in regions if _contains_box(region.box, inset_box)
        ]
        if len({region.spacing_cm for region in regions}) != 1:
            return TissueRegion(
                scale_note="The chosen box does not lie in exactly one of the file's tissue regions."
            )
    elif len(regions) > 1:
        region_list = " and ".join(
            f"{number} at {region.box}" for number, region in enumerate(regions, start=1)
        )
        raise InputError(
            f"The header declares {len(regions)} tissue regions: {region_list}. "
            "Choose one by number or box, as in read_scan(file, region=1), "
            "or with the exam table's rld_region and sup_region columns."
        )
    return regions[0] if regions else TissueRegion(scale_note="The file states no 2D tissue region.")


def is_color_flow_declared(header: Dataset, box: Box | None) -> bool:
    """Whether the header declares color flow in `box`, or anywhere if `box` is None.

    Color-flow regions locate it, so that the B-mode half of a dual screen is usable. Without any, ImageType
    decides. UltrasoundColorDataPresent is ignored: scanners set it for a palette or a colored logo.
    """
    flow_boxes = [
        _parse_region_item(item, header.Rows, header.Columns).box
        for item in header.get("SequenceOfUltrasoundRegions") or ()
        if item.get("RegionDataType") == DATA_TYPE_COLOR_FLOW
    ]
    if not flow_boxes:
        return has_color_flow_image_type(header)
    return any(box is None or flow_box is None or _do_boxes_overlap(box, flow_box) for flow_box in flow_boxes)


def _do_boxes_overlap(first: Box, second: Box) -> bool:
    """False for boxes that only share an edge."""
    (x0, y0, x1, y1), (other_x0, other_y0, other_x1, other_y1) = first, second
    return max(x0, other_x0) < min(x1, other_x1) and max(y0, other_y0) < min(y1, other_y1)


def _parse_region_item(item: Dataset, height: int, width: int) -> TissueRegion:
    x0, y0, x1, y1 = corners = tuple(
        item.get(f"RegionLocation{suffix}") for suffix in LOCATION_KEYWORD_SUFFIXES
    )
    if not all(isinstance(value, int) for value in corners) or min(x1 - x0, y1 - y0) < MIN_SIDE_LENGTH:
        return TissueRegion()
    if min(x0, y0) < 0 or x1 > width or y1 > height:  # Some scanners end a region one pixel past the edge.
        return TissueRegion(
            scale_note=f"The tissue region {corners} does not fit the {width} x {height} frame. "
            "The image was cropped or resized after capture, so its scale is stale."
        )
    box = (x0, y0, min(x1, width - 1), min(y1, height - 1))
    apex = None
    offset_x, offset_y = item.get("ReferencePixelX0"), item.get("ReferencePixelY0")
    if isinstance(offset_x, int) and isinstance(offset_y, int):  # Relative to the region's top left corner.
        apex = (float(x0 + offset_x), float(y0 + offset_y))
    if not item.get("PhysicalUnitsXDirection") == item.get("PhysicalUnitsYDirection") == UNITS_CM:
        return TissueRegion(box, scale_note="The tissue region's units are not cm.", apex=apex)
    try:
        return TissueRegion(
            box, parse_spacing((abs(item.PhysicalDeltaY), abs(item.PhysicalDeltaX))), apex=apex
        )
    except (InputError, AttributeError, TypeError):
        return TissueRegion(
            box, scale_note="The tissue region's pixel size is missing or impossible.", apex=apex
        )


def _is_subregion(inner: TissueRegion, outer: TissueRegion) -> bool:
    """Whether `inner` lies inside `outer` and adds no different spacing, as with a color Doppler box."""
    return (
        inner != outer
        and _contains_box(outer.box, inner.box)
        and inner.spacing_cm in (None, outer.spacing_cm)
    )


def _contains_box(outer: Box | None, inner: Box | None) -> bool:
    if outer is None or inner is None:
        return False
    outer_x0, outer_y0, outer_x1, outer_y1 = outer
    x0, y0, x1, y1 = inner
    return outer_x0 <= x0 and outer_y0 <= y0 and x1 <= outer_x1 and y1 <= outer_y1
