"""Masks as images and as Labelme JSON."""

import base64
import io
import json

import cv2
import numpy as np
import pytest
from PIL import Image

from reason_sdk.errors import InputError
from reason_sdk.inputs.scan import read_scan
from reason_sdk.inputs.table.masks import read_mask
from scan_files import encode_image
from synthetic_frames import create_small_frame

SHAPE = (96, 128)
EXPECTED_MASK = np.zeros(SHAPE, bool)
EXPECTED_MASK[20:51, 30:81] = True
UINT8_MASK = EXPECTED_MASK.astype(np.uint8)
POLYGON = {"label": "antrum", "points": [[30, 20], [80, 20], [80, 50], [30, 50]]}


def encode_base64_png(pixels):
    return base64.b64encode(encode_image(pixels, "PNG")).decode()


def write_labelme(directory, *shapes, encoding="utf-8", **fields):
    path = directory / "outline.json"
    path.write_text(json.dumps({"shapes": shapes, **fields}, ensure_ascii=False), encoding)
    return path


def create_palette_image():
    image = Image.fromarray(UINT8_MASK)
    image.putpalette([0, 0, 0, 128, 0, 0])
    return image


@pytest.mark.parametrize(
    "image",
    [
        *map(Image.fromarray, (UINT8_MASK, UINT8_MASK * 255, EXPECTED_MASK, UINT8_MASK * np.uint16(65535))),
        Image.fromarray(UINT8_MASK[..., None] * np.array([128, 0, 0], np.uint8)),
        Image.fromarray(np.dstack([UINT8_MASK * 255, UINT8_MASK * 0, UINT8_MASK * 0, UINT8_MASK * 0 + 255])),
        Image.fromarray(UINT8_MASK[..., None] * np.array([0, 0, 0, 255], np.uint8)),
        create_palette_image(),
    ],
)
def test_image_modes_decode_to_same_mask(image, tmp_path):
    image.save(tmp_path / "mask.png")
    assert np.array_equal(read_mask(tmp_path / "mask.png", SHAPE), EXPECTED_MASK)


def test_jpeg_noise_is_removed(tmp_path):
    Image.fromarray(UINT8_MASK * 255).save(tmp_path / "mask.jpg")
    assert np.array_equal(read_mask(tmp_path / "mask.jpg", SHAPE), EXPECTED_MASK)


@pytest.mark.parametrize(
    ("pixels", "cause"),
    [
        (UINT8_MASK.T.copy(), "96 x 128 pixels, but the image is 128 x 96"),
        (create_small_frame(), "two levels"),
        (UINT8_MASK + np.roll(UINT8_MASK, 20), "two levels"),
    ],
)
def test_wrong_size_or_extra_levels_are_rejected(pixels, cause, tmp_path):
    Image.fromarray(pixels).save(tmp_path / "mask.png")
    with pytest.raises(InputError, match=cause):
        read_mask(tmp_path / "mask.png", SHAPE)


@pytest.mark.parametrize(
    "shape",
    [
        POLYGON,
        POLYGON | {"shape_type": "polygon"},
        {"shape_type": "rectangle", "points": [[80, 50], [30, 20]]},
        {
            "shape_type": "mask",
            "points": [[30, 20], [80, 50]],
            "mask": encode_base64_png(UINT8_MASK[20:51, 30:81]),
        },
    ],
)
def test_labelme_reads_area_shapes_and_ignores_lines(shape, tmp_path):
    non_area_shapes = [
        {"shape_type": shape_type, "points": [[0, 0], [99, 5], [5, 90]]}
        for shape_type in ("line", "linestrip", "point")
    ]
    assert np.array_equal(read_mask(write_labelme(tmp_path, shape, *non_area_shapes), SHAPE), EXPECTED_MASK)
    with pytest.raises(InputError, match="not areas"):
        read_mask(write_labelme(tmp_path, *non_area_shapes), SHAPE)


def test_antrum_label_selects_circle_shape(tmp_path):
    circle = {"label": "Gastric antrum", "shape_type": "circle", "points": [[90, 60], [102, 76]]}
    mask = read_mask(write_labelme(tmp_path, POLYGON | {"label": "liver"}, circle), SHAPE)
    assert mask.sum() == pytest.approx(np.pi * 20.5**2, rel=0.01)  # Labelme includes the outline's pixels.
    assert np.argwhere(mask).mean(axis=0).tolist() == [60, 90]


def test_read_scan_opens_image_of_labelme_file(tmp_path):
    frame = create_small_frame()
    (tmp_path / "my scans").mkdir()
    Image.fromarray(frame).save(tmp_path / "my scans" / "ü.png")
    for fields in (
        {"imagePath": "my scans\\ü.png"},
        {"imagePath": "gone.png", "imageData": encode_base64_png(frame)},
    ):
        path = write_labelme(tmp_path, POLYGON, **fields)
        assert np.array_equal(read_scan(path).frames[0], frame)
        assert np.array_equal(read_mask(path, SHAPE), EXPECTED_MASK)


def test_annotation_aligns_with_exif_rotated_jpeg(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    stored = cv2.rotate(UINT8_MASK * 255, cv2.ROTATE_90_COUNTERCLOCKWISE)
    (tmp_path / "a.jpg").write_bytes(encode_image(stored, "JPEG", exif=exif))
    scan = read_scan(tmp_path / "a.jpg")
    mask = read_mask(write_labelme(tmp_path, POLYGON, imageWidth=128, imageHeight=96), scan.shape)
    assert np.array_equal(scan.frames[0] > 127, mask)


@pytest.mark.parametrize(
    ("shape", "fields", "cause"),
    [
        (POLYGON | {"label": "胃窦"}, {"encoding": "gbk"}, "encoding is not UTF-8"),
        (POLYGON, {"encoding": "utf-16"}, "encoding is not UTF-8"),
        (POLYGON, {"imageWidth": 64, "imageHeight": 48}, "drawn on 64 x 48"),
        (POLYGON, {"imageData": encode_base64_png(UINT8_MASK[:48, :64])}, "drawn on 64 x 48"),
        ({"points": [[1, 2], [3, 4]]}, {}, "2 points"),
        ({"points": "none"}, {}, "not a Labelme"),
    ],
)
def test_labelme_errors_name_file_and_cause(shape, fields, cause, tmp_path):
    with pytest.raises(InputError, match=rf"outline\.json: .*{cause}"):
        read_mask(write_labelme(tmp_path, shape, **fields), SHAPE)


def test_three_labelme_versions_are_supported(shared_data):
    unversioned, v3, v5 = (
        next((shared_data / "labelme" / name).glob("*.json")) for name in ("noversion", "v3.5.0", "v5.7.0")
    )
    assert 0.1 < read_mask(unversioned, read_scan(unversioned).shape, "shelf").mean() < 0.9
    for path in (v3, v5):
        shape = read_scan(path).shape
        for label, point in (("rectangle", (80, 80)), ("circle", (84, 195)), ("polygon", (370, 110))):
            mask = read_mask(path, shape, label)
            assert mask[point] and not mask[200, 174] and not mask[174, 345]
    assert read_mask(v5, shape, "octagon")[350, 465]


@pytest.mark.parametrize(
    ("name", "mask_label", "listed_labels"),
    [
        ("two_color_mask.png", "#800000", "#008000, #800000"),
        ("voc_ignore_area.png", "1", r"1 \(#800000\), 255"),
        ("chinese_antrum_and_liver.json", "胃窦", "'胃窦', '肝脏'"),
    ],
)
def test_case_files_give_antrum_alone(shared_data, name, mask_label, listed_labels):
    expected = read_mask(shared_data / "cases/clean_mask.png", (480, 640))
    with pytest.raises(InputError, match=f"{listed_labels}.*mask_label"):
        read_mask(shared_data / "cases" / name, (480, 640))
    assert (
        read_mask(shared_data / "cases" / name, (480, 640), mask_label) != expected
    ).sum() < 0.01 * expected.sum()


def create_organ_shape(label):
    return {"label": label, "shape_type": "rectangle", "points": [[90, 60], [120, 90]]}


@pytest.mark.parametrize(
    ("label", "other_label"),
    [("stomach", "liver"), ("胃窦", "肝脏"), ("Антрум", "__ignore__"), ("antrum 1", "antrum 2")],
)
def test_labelme_labels_are_not_merged(label, other_label, tmp_path):
    path = write_labelme(tmp_path, POLYGON | {"label": label}, create_organ_shape(other_label))
    with pytest.raises(InputError, match=f"'{label}', '{other_label}'.*mask_label"):
        read_mask(path, SHAPE)
    assert np.array_equal(read_mask(path, SHAPE, label.upper()), EXPECTED_MASK)
    with pytest.raises(InputError, match="No area has the mask_label 'pylorus'"):
        read_mask(path, SHAPE, "pylorus")


@pytest.mark.parametrize("label", ["liver", "__ignore__", "not antrum", "antrum_wall"])
def test_other_labelme_label_is_never_the_antrum(label, tmp_path):
    with pytest.raises(InputError, match=f"'{label}'.*mask_label"):
        read_mask(write_labelme(tmp_path, create_organ_shape(label)), SHAPE)
    assert np.array_equal(
        read_mask(write_labelme(tmp_path, POLYGON, create_organ_shape(label)), SHAPE), EXPECTED_MASK
    )


def test_labelme_background_shape_cuts_hole(tmp_path):
    hole = {"label": "_background_", "shape_type": "rectangle", "points": [[40, 30], [49, 39]]}
    assert read_mask(write_labelme(tmp_path, POLYGON, hole), SHAPE).sum() == EXPECTED_MASK.sum() - 100


@pytest.mark.parametrize(
    ("version", "mask_origin"), [("5.7.0", 30), ("7.0.4", 30), ("7.1.0", 31), ("7.10.0", 31)]
)
def test_labelme_fractional_coordinates_follow_version(version, mask_origin, tmp_path):
    patch = {
        "shape_type": "mask",
        "points": [[30.7, 30.7], [34.7, 34.7]],
        "mask": encode_base64_png(UINT8_MASK[20:25, 30:35]),
    }
    pixels = np.argwhere(read_mask(write_labelme(tmp_path, patch, version=version), SHAPE))
    assert (len(pixels), pixels.min(), pixels.max()) == (25, mask_origin, mask_origin + 4)
    polygon = {"points": (np.array(POLYGON["points"]) + 0.7).tolist()}
    assert np.array_equal(read_mask(write_labelme(tmp_path, polygon, version=version), SHAPE), EXPECTED_MASK)


def create_two_label_pixels(antrum_value, other_value, other_region=np.s_[60:90, 85:120]):
    pixels = np.zeros(SHAPE + np.shape(antrum_value), np.uint8)
    pixels[other_region], pixels[EXPECTED_MASK] = other_value, antrum_value
    return pixels


@pytest.mark.parametrize("other_region", [np.s_[60:90, 85:120], np.s_[19:52, 29:82], np.s_[70:72, 5:7]])
@pytest.mark.parametrize(
    ("antrum_value", "other_value", "mask_label"),
    [
        (1, 255, "1"),
        (2, 1, "2.0"),
        (255, 230, "255"),
        ((128, 0, 0), (0, 128, 0), "#800000"),
        ((255, 255, 0), (255, 255, 255), "(255, 255, 0)"),
        ((0, 0, 0, 255), (255, 0, 0, 255), "0 0 0"),
    ],
)
def test_image_with_two_labels_requires_mask_label(
    antrum_value, other_value, mask_label, other_region, tmp_path
):
    Image.fromarray(create_two_label_pixels(antrum_value, other_value, other_region)).save(
        tmp_path / "mask.png"
    )
    with pytest.raises(InputError, match=r"other than background are \S+, \S+\. .*mask_label"):
        read_mask(tmp_path / "mask.png", SHAPE)
    assert np.array_equal(read_mask(tmp_path / "mask.png", SHAPE, mask_label), EXPECTED_MASK)
    with pytest.raises(InputError, match="No area has the mask_label '7'"):
        read_mask(tmp_path / "mask.png", SHAPE, "7")


def test_voc_ignore_area_is_never_the_antrum(tmp_path):
    for antrum_index in (0, 1):
        image = Image.fromarray(create_two_label_pixels(antrum_index, 255))
        image.putpalette([0, 0, 0, 128, 0, 0, *[0] * 3 * 253, 224, 224, 192])
        image.save(tmp_path / "mask.png")
        with pytest.raises(InputError, match=r"255 \(#e0e0c0\).*mask_label"):
            read_mask(tmp_path / "mask.png", SHAPE)
    for mask_label in ("1", "#800000"):
        assert np.array_equal(read_mask(tmp_path / "mask.png", SHAPE, mask_label), EXPECTED_MASK)


DEGRADATIONS = {
    "blur": lambda pixels: encode_image(cv2.GaussianBlur(pixels, (0, 0), 1.5), "PNG"),
    "antialiasing": lambda pixels: encode_image(cv2.blur(pixels, (3, 3)), "PNG"),
    "jpeg": lambda pixels: encode_image(pixels, "JPEG", quality=50),
    "jpeg_as_png": lambda pixels: encode_image(
        np.asarray(Image.open(io.BytesIO(encode_image(pixels, "JPEG")))), "PNG"
    ),
}


@pytest.mark.parametrize("degrade", DEGRADATIONS.values(), ids=DEGRADATIONS)
@pytest.mark.parametrize(
    ("antrum_value", "other_value", "mask_label"),
    [(100, 200, "100"), (255, 225, "255"), ((200, 0, 0), (0, 200, 0), "#c80000")],
)
def test_soft_edges_and_noise_are_distinguished_from_labels(
    degrade, antrum_value, other_value, mask_label, tmp_path
):
    path = tmp_path / "mask.png"
    path.write_bytes(degrade(create_two_label_pixels(antrum_value, 0)))
    assert (read_mask(path, SHAPE) != EXPECTED_MASK).sum() < 0.03 * EXPECTED_MASK.sum()
    path.write_bytes(degrade(create_two_label_pixels(antrum_value, other_value)))
    with pytest.raises(InputError, match="mask_label"):
        read_mask(path, SHAPE)
    assert (read_mask(path, SHAPE, mask_label) != EXPECTED_MASK).sum() < 0.03 * EXPECTED_MASK.sum()
