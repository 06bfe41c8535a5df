"""The public entry point: open a model, analyze each view, and grade the pair."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from reason_sdk._utils.files import StrPath
from reason_sdk.backends.selection import BackendOptions, open_backend
from reason_sdk.clinical.assessment import assess_views
from reason_sdk.clinical.content import ContentFinding, parse_content_finding
from reason_sdk.clinical.volume import HIGH_RISK_ML_PER_KG
from reason_sdk.core.enums import View
from reason_sdk.core.patient import Patient
from reason_sdk.errors import InputError
from reason_sdk.inputs.scan import Source, read_scan
from reason_sdk.model.bundle import ModelBundle
from reason_sdk.pipeline.cine import analyze_cine
from reason_sdk.pipeline.correction import replace_contour
from reason_sdk.pipeline.exam_validation import check_pair
from reason_sdk.pipeline.frame_analyzer import FrameAnalyzer, FrameRequest
from reason_sdk.pipeline.header_patient import resolve_patient
from reason_sdk.pipeline.scan_area_tracker import ScanAreaTracker
from reason_sdk.results import Assessment, Runtime, ViewResult

if TYPE_CHECKING:
    from reason_sdk.inputs.table import Exam


class Assessor:
    """Grades gastric content with one model. Any number of threads may share an instance.

    Args:
        model: A model directory, or "demo".
        device: "cpu", "cuda" or "auto". "cuda" never falls back to the CPU.
        precision: "auto" selects the fastest one that passed verification and the self-test.
        threads: The maximum number of CPU threads for inference. The default is up to 4.
        device_index: The GPU to use.
        high_risk_ml_per_kg: The threshold for `Volume.above_threshold`.

    Raises:
        InputError: An argument is invalid.
        ModelError: The model is missing, corrupt or of a newer format.
        DeviceError: No variant of the model runs on the requested device and precision.
    """

    def __init__(
        self,
        model: StrPath | FrameAnalyzer,
        device: str = "auto",
        precision: str = "auto",
        threads: int | None = None,
        *,
        device_index: int = 0,
        high_risk_ml_per_kg: float = HIGH_RISK_ML_PER_KG,
    ) -> None:
        if not 0 < high_risk_ml_per_kg < 100:
            raise InputError(f"high_risk_ml_per_kg must be between 0 and 100, not {high_risk_ml_per_kg}.")
        if not isinstance(model, FrameAnalyzer):
            bundle = ModelBundle(model)
            backend, runtime = open_backend(bundle, BackendOptions(device, precision, threads, device_index))
            model = FrameAnalyzer(backend, bundle.manifest.postprocessing, runtime)
        self._analyzer, self._high_risk_ml_per_kg = model, high_risk_ml_per_kg

    @classmethod
    def demo(cls, **options: Any) -> Assessor:
        """Open the embedded model, which was trained on simulated images and is not for clinical use.

        Args:
            **options: The arguments of `Assessor`, other than `model`.
        """
        return cls("demo", **options)

    @property
    def runtime(self) -> Runtime:
        """The backend, device, precision and model that compute the results."""
        return self._analyzer.runtime

    def analyze(self, source: Source | ViewResult, view: View | str) -> ViewResult:
        """Segment and measure the antrum in one position.

        Args:
            source: A still or a loop, in any form that `read_scan` accepts.
            view: "rld" or "sup".

        Returns:
            The contour and measurements, or the reasons why there are none.

        Raises:
            InputError: `source` cannot be read, or `view` is invalid.
            DeviceError: Inference failed, or the Assessor is closed.
        """
        parsed_view = View.parse(view)
        return self._analyze_views({parsed_view: source})[parsed_view]

    def assess(
        self,
        *,
        rld: Source | ViewResult,
        sup: Source | ViewResult | None = None,
        patient: Patient | None = None,
        content_type: ContentFinding = None,
    ) -> Assessment:
        """Grade an exam.

        Args:
            rld: The right lateral decubitus view. A ViewResult is not computed again.
            sup: The supine view. Without it there is no class, but the volume and its warnings are given.
            patient: The inputs of the volume formula. Missing values are taken from the DICOM headers.
            content_type: The operator's finding, for the exam or as {"rld": ..., "sup": ...}.

        Returns:
            The class and the volume, or the reasons why there are none.

        Raises:
            InputError: A source cannot be read, the views cannot belong to one exam, or `patient`
                contradicts the headers.
            DeviceError: Inference failed, or the Assessor is closed.
        """
        content = parse_content_finding(content_type)
        views = self._analyze_views({View.RLD: rld} if sup is None else {View.RLD: rld, View.SUP: sup})
        if sup is not None:
            check_pair(views[View.RLD], views[View.SUP])
        patient = resolve_patient(patient, [view.header for view in views.values()])
        return assess_views(
            views[View.RLD],
            views.get(View.SUP),
            patient,
            content,
            self._analyzer.policy,
            self._high_risk_ml_per_kg,
            self.runtime,
        )

    def assess_exam(self, exam: Exam) -> Assessment:
        """Grade one row of an exam table. It returns and raises as `assess` does.

        Args:
            exam: A row from `reason_sdk.inputs.table.read_table`.
        """
        return self.assess(
            rld=exam.read_scan(View.RLD),
            sup=exam.read_scan(View.SUP) if exam.sup else None,
            patient=exam.patient,
            content_type=exam.content_finding,
        )

    def correct(self, result: ViewResult, contour: Any) -> ViewResult:
        """Replace a view's contour with the operator's.

        Args:
            result: The view to correct.
            contour: (x, y) points in the source's pixels.

        Returns:
            A new result, whose measurements follow `contour`.

        Raises:
            InputError: `contour` is not a simple polygon inside the scan area, is a triangle, or is far
                smaller than any antrum.
        """
        return replace_contour(result, contour, self._analyzer.policy)

    def create_scan_area_tracker(self) -> ScanAreaTracker:
        """A tracker for one stream of frames, as `LiveSession` uses."""
        return ScanAreaTracker(self._analyzer.backend)

    def close(self) -> None:
        """Wait for a running inference to finish, then release the device."""
        self._analyzer.backend.close()

    def __enter__(self) -> Assessor:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _analyze_views(self, sources: dict[View, Source | ViewResult]) -> dict[View, ViewResult]:
        results, stills = {}, []
        for view, source in sources.items():
            if isinstance(source, ViewResult):
                if source.view is not view:
                    raise InputError(f"The result given as {view.name} was analyzed as {source.view.name}.")
                if source.runtime.model_id != self.runtime.model_id:
                    raise InputError(f"The {view.name} result was computed by another model.")
                results[view] = source
            elif len((scan := read_scan(source)).frames) > 1:
                results[view] = analyze_cine(self._analyzer, view, scan)
            else:
                stills.append(FrameRequest(view, scan))
        return results | {result.view: result for result in self._analyzer.analyze(stills)}
