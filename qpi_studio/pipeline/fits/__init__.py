"""The fits that a recipe can hold. Importing them lets a recipe file name them."""

from qpi_studio.pipeline.fits.band import BandFit, fit_band
from qpi_studio.pipeline.fits.family import FamilyFit
from qpi_studio.pipeline.fits.fermi_surface import FermiSurfaceFit, fit_fermi_surface
from qpi_studio.pipeline.fits.octet import OctetFit
from qpi_studio.pipeline.fits.overlay import ModelOverlay
from qpi_studio.pipeline.fits.peaks import PeakFit
from qpi_studio.pipeline.fits.samples import CompareSamples
from qpi_studio.pipeline.fits.spots import SpotFit

__all__ = [
    "BandFit",
    "CompareSamples",
    "FamilyFit",
    "FermiSurfaceFit",
    "ModelOverlay",
    "OctetFit",
    "PeakFit",
    "SpotFit",
    "fit_band",
    "fit_fermi_surface",
]
