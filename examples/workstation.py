"""A Qt workstation: a simulated probe, the live outline and area trace, one capture per view, the result.

pip install PySide6-Essentials
python examples/workstation.py [--model MODEL] [--speed 3]
"""

import argparse
import html
import itertools
import threading
import time

import numpy as np
from PySide6 import QtCore, QtGui, QtWidgets

from reason_sdk import Assessment, Assessor, ReasonError, View, ViewResult
from reason_sdk.core.enums import NOT_FOR_CLINICAL_USE, Severity
from reason_sdk.core.types import FloatArray
from reason_sdk.live import LiveResult, LiveSession
from reason_sdk.outputs.summary import CONTENT_TYPE_NAMES, POSITION_NAMES, build_summary_lines
from reason_train.simulate import Subject, render_loop

FRAME_TIME_S = 1 / 15
TRACE_DURATION_S = 40
CYAN, AMBER = "#00dcff", "#ffbe3c"
SEVERITY_STYLES = {  # No green, which an operator could interpret as clearance to proceed.
    Severity.HIGH_RISK: "background-color: #be141e; font-weight: bold",
    Severity.CAUTION: f"color: {AMBER}",
    Severity.INFO: "",
}
HEADLINE_STYLE = "font-size: 20px; font-weight: bold"


class SimulatedProbe:
    """Simulates the acquisition thread. Replace it with your frame grabber's callback."""

    def __init__(
        self, session: LiveSession, subject: Subject, view: View, start_s: float, speed: float
    ) -> None:
        self._stop_event = threading.Event()
        self._thread = threading.Thread(
            target=self._push_frames, args=(session, subject, view, start_s, speed)
        )
        self._thread.start()

    def stop(self) -> None:
        self._stop_event.set()
        self._thread.join()

    def _push_frames(
        self, session: LiveSession, subject: Subject, view: View, start_s: float, speed: float
    ) -> None:
        start_time_s = time.monotonic()
        for frame in render_loop(
            subject, view, 10**9, frame_time_s=FRAME_TIME_S, start_s=start_s, shape=(390, 520)
        ):
            if self._stop_event.wait(start_time_s + (frame.time_s - start_s) / speed - time.monotonic()):
                return
            session.push(frame.pixels, frame.time_s, view, spacing_cm=frame.spacing_cm, region=frame.region)


def create_polygon(points: FloatArray) -> QtGui.QPolygonF:
    return QtGui.QPolygonF([QtCore.QPointF(x, y) for x, y in points.tolist()])


def render_frame(result: ViewResult, outline: FloatArray) -> QtGui.QPixmap:
    """The frame with an outline over it."""
    height, width = result.shape
    pixmap = QtGui.QPixmap.fromImage(
        QtGui.QImage(result.frame, width, height, width, QtGui.QImage.Format_Grayscale8)
    )
    with QtGui.QPainter(pixmap) as painter:
        painter.setRenderHint(QtGui.QPainter.Antialiasing)
        painter.setPen(QtGui.QPen(QtGui.QColor(CYAN), 2))
        painter.drawPolygon(create_polygon(outline + 0.5))  # Qt puts a pixel's center at n + 0.5.
    return pixmap


def plot_trace(trace: FloatArray, size: QtCore.QSize) -> QtGui.QPixmap:
    """The area against time, with gaps at abstentions."""
    pixmap = QtGui.QPixmap(size)
    pixmap.fill("black")
    seconds, areas = trace[:, 0] - trace[-1, 0], trace[:, 1]
    max_area = 5 * np.ceil(np.nanmax(areas, initial=1) / 4)
    points = np.stack(
        [(1 + seconds / TRACE_DURATION_S) * size.width(), (1 - areas / max_area) * size.height()], axis=1
    )
    with QtGui.QPainter(pixmap) as painter:
        painter.setRenderHint(QtGui.QPainter.Antialiasing)
        painter.setPen(QtGui.QColor("gray"))
        painter.drawText(
            6, size.height() - 6, f"Antral area, 0 to {max_area:.0f} cm², last {TRACE_DURATION_S} s"
        )
        painter.setPen(QtGui.QColor(CYAN))
        for segment in np.ma.clump_unmasked(np.ma.masked_invalid(areas)):
            painter.drawPolyline(create_polygon(points[segment]))
    return pixmap


def create_label(text: str = "", size: tuple[int, int] | None = None) -> QtWidgets.QLabel:
    widget = QtWidgets.QLabel(text, wordWrap=True, textFormat=QtCore.Qt.PlainText)
    if size:
        widget.setFixedSize(*size)
        widget.setAlignment(QtCore.Qt.AlignCenter)
        widget.setStyleSheet("background: black")
    return widget


class Workstation(QtWidgets.QWidget):
    # Callbacks run on the session's worker. Queued signals forward them to the GUI thread.
    frame_analyzed = QtCore.Signal()
    analysis_failed = QtCore.Signal(str)

    def __init__(self, assessor: Assessor, speed: float = 1.0, first_patient: int = 0) -> None:
        super().__init__(windowTitle="REASON workstation example")
        self.assessor, self.speed, self.patient_seeds = assessor, speed, itertools.count(first_patient)
        self.session = LiveSession(
            assessor,
            lambda _: self.frame_analyzed.emit(),
            lambda error: self.analysis_failed.emit(str(error)),
        )
        self.probe: SimulatedProbe | None = None
        self.captured: dict[View, ViewResult] = {}
        self._build_layout()
        self.frame_analyzed.connect(self.refresh_display, QtCore.Qt.QueuedConnection)
        self.analysis_failed.connect(self.status.setText, QtCore.Qt.QueuedConnection)
        self.position.activated.connect(lambda index: self.start_scan(list(View)[index]))
        self.content_type.activated.connect(self.assess_captures)
        self.capture_button.clicked.connect(self.capture_view)
        self.new_button.clicked.connect(self.start_patient)
        self.start_patient()

    def start_patient(self) -> None:
        self._stop_probe()
        self.session.new_patient()
        self.subject, self.captured, self.start_time_s = (
            Subject.random(next(self.patient_seeds)),
            {},
            time.monotonic(),
        )
        subject = self.subject
        self.patient.setText(f"{subject.patient_id}, {subject.age_years:g} years, {subject.weight_kg:g} kg")
        for view, thumbnail in self.thumbnails.items():
            thumbnail.setText(f"{view.name}: not captured")
        self.content_type.setCurrentIndex(0)
        self.headline.setText("Capture both positions")
        self.headline.setStyleSheet(HEADLINE_STYLE)
        self.details.clear()
        self.start_scan(View.SUP)

    def start_scan(self, view: View) -> None:
        self._stop_probe()
        self.session.clear(view)
        self.view = view
        self.position.setCurrentIndex(list(View).index(view))
        self.capture_button.setEnabled(False)
        self.progress.setValue(0)
        for widget in (self.frame_label, self.trace, self.status):
            widget.clear()
        self.probe = SimulatedProbe(
            self.session, self.subject, view, (time.monotonic() - self.start_time_s) * self.speed, self.speed
        )

    def refresh_display(self) -> None:
        # Call `latest`: a result passed through a queued signal could belong to the previous patient.
        live: LiveResult | None = self.session.latest()
        if live is None or live.analysis.view is not self.view:
            return
        self.frame_label.setPixmap(render_frame(live.analysis, live.outline))
        self.trace.setPixmap(plot_trace(live.trace, self.trace.size()))
        self.capture_button.setEnabled(live.progress == 1)
        self.progress.setValue(round(100 * live.progress))
        reasons = live.analysis.reasons
        self.status.setText(str(reasons[0]) if reasons else f"Area now: {live.analysis.area_cm2:.1f} cm²")

    def capture_view(self) -> None:
        if (resting := self.session.resting(self.view)) is None:
            return
        self.captured[self.view] = resting
        thumbnail = self.thumbnails[self.view]
        pixmap = render_frame(resting, resting.contour).scaledToHeight(
            thumbnail.height(), QtCore.Qt.SmoothTransformation
        )
        with QtGui.QPainter(pixmap) as painter:
            painter.setPen(QtGui.QColor("white"))
            painter.drawText(6, 16, self.view.name)
        thumbnail.setPixmap(pixmap)
        self.assess_captures()
        if missing_views := [view for view in View if view not in self.captured]:
            self.start_scan(missing_views[0])

    def assess_captures(self) -> None:
        """The RLD view alone gives the volume and its warnings. The class needs both views."""
        if View.RLD not in self.captured:
            return
        try:
            result = self.assessor.assess(
                rld=self.captured[View.RLD],
                sup=self.captured.get(View.SUP),
                patient=self.subject.patient,
                content_type=self.content_type.currentData(),
            )
        except ReasonError as error:  # Replace the previous result, which no longer matches the captures.
            self.headline.setText(str(error))
            self.headline.setStyleSheet(SEVERITY_STYLES[Severity.CAUTION])
            self.details.clear()
        else:
            self.show_result(result)

    def show_result(self, result: Assessment) -> None:
        headline, *details = build_summary_lines(result)
        self.headline.setText(headline.text)
        self.headline.setStyleSheet(f"{HEADLINE_STYLE}; {SEVERITY_STYLES[headline.severity]}")
        self.details.setText(
            "".join(
                f'<p style="margin: 2px 0; {SEVERITY_STYLES[severity]}">{html.escape(text)}</p>'
                for text, severity in details
            )
        )

    def closeEvent(self, event: QtGui.QCloseEvent) -> None:
        self._stop_probe()
        self.session.close()

    def _stop_probe(self) -> None:
        if self.probe:
            self.probe.stop()

    def _build_layout(self) -> None:
        self.setStyleSheet("* {background: #181a1e; color: #f0f0f0} *:disabled {color: gray}")
        self.frame_label, self.trace = create_label(size=(520, 390)), create_label(size=(520, 90))
        self.thumbnails = {view: create_label(size=(260, 165)) for view in View}
        self.patient, self.status, self.headline, self.details = (
            create_label(),
            create_label(),
            create_label(),
            create_label(),
        )
        self.status.setFixedHeight(40)
        self.details.setTextFormat(QtCore.Qt.RichText)
        self.content_type = QtWidgets.QComboBox()
        self.content_type.addItem("Content type not stated", None)
        for content_type, name in CONTENT_TYPE_NAMES.items():
            self.content_type.addItem(name, content_type.value)
        self.notice = create_label(
            NOT_FOR_CLINICAL_USE if self.assessor.runtime.demo else "Simulated patient."
        )
        self.notice.setStyleSheet(f"color: {AMBER}; font-weight: bold")
        self.position = QtWidgets.QComboBox()
        self.position.addItems([POSITION_NAMES[view] for view in View])
        self.progress = QtWidgets.QProgressBar(format="Finding rest: %p%")
        self.capture_button, self.new_button = (
            QtWidgets.QPushButton("Capture"),
            QtWidgets.QPushButton("New patient"),
        )

        controls = QtWidgets.QHBoxLayout()
        for control in (self.position, self.progress, self.capture_button):
            controls.addWidget(control)
        live_column = QtWidgets.QVBoxLayout()
        for widget in (self.notice, self.frame_label, self.trace):
            live_column.addWidget(widget)
        live_column.addLayout(controls)
        live_column.addWidget(self.status)
        live_column.addStretch()
        result_grid = QtWidgets.QGridLayout()
        result_grid.addWidget(self.patient, 0, 0)
        result_grid.addWidget(self.new_button, 0, 1)
        for column, thumbnail in enumerate(self.thumbnails.values()):
            result_grid.addWidget(thumbnail, 1, column)
        # The scroll area keeps every warning reachable, however many there are.
        scroll_area = QtWidgets.QScrollArea(widgetResizable=True, frameShape=QtWidgets.QFrame.NoFrame)
        scroll_area.setWidget(self.details)
        self.details.setAlignment(QtCore.Qt.AlignTop)
        for row, widget in enumerate((self.content_type, self.headline, scroll_area), 2):
            result_grid.addWidget(widget, row, 0, 1, 2)
        columns = QtWidgets.QHBoxLayout(self)
        columns.addLayout(live_column)
        columns.addLayout(result_grid)


def main() -> None:
    parser = argparse.ArgumentParser(description="Scan a simulated patient in both positions.")
    parser.add_argument("--model", default="demo", help="a model directory (default: the demo model)")
    parser.add_argument("--speed", type=float, default=1.0, help="playback speed relative to real time")
    arguments = parser.parse_args()
    if not arguments.speed > 0:
        parser.error("--speed must be above 0")
    application = QtWidgets.QApplication([])
    try:
        with Assessor(arguments.model) as assessor:
            window = Workstation(assessor, arguments.speed)
            window.show()
            application.exec()
    except ReasonError as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
