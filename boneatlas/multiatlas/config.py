"""The tuning parameters of multi-atlas segmentation, apart from those of registration and label fusion."""

from dataclasses import dataclass, field

from boneatlas.multiatlas.coverage import CoverageConfig
from boneatlas.multiatlas.diagnostics import DiagnosticsConfig
from boneatlas.multiatlas.evidence import EvidenceConfig
from boneatlas.multiatlas.orientation import OrientationConfig
from boneatlas.multiatlas.preprocessing import IntensityConfig
from boneatlas.multiatlas.regions import RegionConfig
from boneatlas.multiatlas.screening import ScreeningConfig


@dataclass(frozen=True)
class MultiAtlasConfig:
    """The configs of the steps. `run.json` records them as `config.multiatlas`.

    Attributes:
        intensity: The intensity range and the foreground that preprocessing uses.
        orientation: The test for a target whose header has the wrong orientation.
        screening: The rejection of failed registrations.
        regions: The registration of mirrored atlases, and of atlases to further regions.
        coverage: The body in the target, and its parts that the atlases cover.
        evidence: The comparison of the registered atlases with the target around the fused bone.
        diagnostics: The thresholds of the warnings about a result.
    """

    intensity: IntensityConfig = field(default_factory=IntensityConfig)
    orientation: OrientationConfig = field(default_factory=OrientationConfig)
    screening: ScreeningConfig = field(default_factory=ScreeningConfig)
    regions: RegionConfig = field(default_factory=RegionConfig)
    coverage: CoverageConfig = field(default_factory=CoverageConfig)
    evidence: EvidenceConfig = field(default_factory=EvidenceConfig)
    diagnostics: DiagnosticsConfig = field(default_factory=DiagnosticsConfig)


DEFAULT_MULTIATLAS_CONFIG: MultiAtlasConfig = MultiAtlasConfig()
