"""The properties of each tissue in each modality."""

from enum import Enum


class Tissue(Enum):
    """A tissue's T1-weighted MR signal, Hounsfield units, FDG uptake in SUV and attenuation class."""

    AIR = (0, -1000, 0.0, "air")
    LUNG = (45, -760, 0.4, "lung")
    FAT = (900, -100, 0.3, "soft")
    MUSCLE = (370, 50, 0.7, "soft")
    BLOOD = (300, 42, 1.8, "soft")
    HEART = (410, 48, 4.0, "soft")
    LIVER = (520, 60, 2.3, "soft")
    KIDNEY = (400, 35, 3.2, "soft")
    BOWEL = (330, 25, 1.4, "soft")
    URINE = (150, 8, 12.0, "soft")
    FLUID = (140, 10, 0.2, "soft")
    GREY_MATTER = (430, 38, 8.0, "soft")
    WHITE_MATTER = (570, 28, 3.0, "soft")
    DISC = (290, 85, 0.4, "soft")
    CORTEX = (50, 1100, 0.4, "bone")
    MARROW = (700, 230, 1.3, "bone")

    def __init__(self, mr_signal: float, hu: float, suv: float, attenuation_class: str) -> None:
        self.mr_signal, self.hu, self.suv, self.attenuation_class = mr_signal, hu, suv, attenuation_class


TISSUES = list(Tissue)
ATTENUATION_CLASS_VALUES = {"air": 0, "lung": 1, "soft": 2, "bone": 3}
