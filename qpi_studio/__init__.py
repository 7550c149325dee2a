"""Quasiparticle interference analysis for scanning tunnelling microscopy."""

from qpi_studio.data.cube import Cube
from qpi_studio.data.errors import Cancelled, FileError, NoLatticeError, QpiStudioError, SettingsError
from qpi_studio.data.lattice import Lattice
from qpi_studio.data.measurement import Measurement
from qpi_studio.data.points import Points
from qpi_studio.export.batch import save_cube, save_fit_tables, write_exports
from qpi_studio.export.exchange import save_gwyddion, save_igor
from qpi_studio.export.figures import save_figure
from qpi_studio.export.many import run_many
from qpi_studio.export.movie import save_movie
from qpi_studio.export.publication import save_publication
from qpi_studio.export.reports import save_reports
from qpi_studio.export.sparse import save_pattern
from qpi_studio.io.load import load
from qpi_studio.io.preview import browse
from qpi_studio.notebook import join_ipython, show
from qpi_studio.pipeline.analysis import Analysis
from qpi_studio.pipeline.checks import CheckMeasurement, check_measurement
from qpi_studio.pipeline.cuts import ArcCut, LineCut, PathCut, RadialCut
from qpi_studio.pipeline.demo import ready_recipe
from qpi_studio.pipeline.exchange import GwyddionFile, IgorWave, Movie
from qpi_studio.pipeline.exports import Contrast, CubeFile, Figure, FitTables
from qpi_studio.pipeline.fits import (
    BandFit,
    CompareSamples,
    FamilyFit,
    FermiSurfaceFit,
    ModelOverlay,
    OctetFit,
    SpotFit,
    fit_band,
    fit_fermi_surface,
)
from qpi_studio.pipeline.fits.haem import Haem
from qpi_studio.pipeline.fits.peaks import PeakFit
from qpi_studio.pipeline.fits.sparse_rings import TwoRings
from qpi_studio.pipeline.fits.spectra import AverageSpectra, DynesFit
from qpi_studio.pipeline.fits.statistics import CrossCorrelation, Histogram
from qpi_studio.pipeline.publication import Publication
from qpi_studio.pipeline.recipe import Recipe
from qpi_studio.pipeline.report_export import Reports
from qpi_studio.pipeline.simulation import Simulation
from qpi_studio.pipeline.simulation_presets import preset as simulation_preset
from qpi_studio.pipeline.sparse_plan import Plan
from qpi_studio.pipeline.sparse_rehearsal import Rehearsal
from qpi_studio.pipeline.steps.axes import SetAxes
from qpi_studio.pipeline.steps.compare import Compare
from qpi_studio.pipeline.steps.defects import FindDefects, MultiAtom
from qpi_studio.pipeline.steps.denoise import Denoise
from qpi_studio.pipeline.steps.drift import CorrectDrift
from qpi_studio.pipeline.steps.energy import CorrectBias, Differentiate, SmoothSpectra
from qpi_studio.pipeline.steps.fourier import Fourier, SuppressCore, Symmetrize
from qpi_studio.pipeline.steps.gap import GapMap
from qpi_studio.pipeline.steps.geometry import Affine, Crop, Level
from qpi_studio.pipeline.steps.lattice import FindLattice
from qpi_studio.pipeline.steps.lockin import CalibrateConductance, RotateLockIn
from qpi_studio.pipeline.steps.masks import Mask, Region
from qpi_studio.pipeline.steps.modulation import FourierFilter, Modulation
from qpi_studio.pipeline.steps.normalize import Normalize
from qpi_studio.pipeline.steps.phase import Antisymmetrize, PhaseReference
from qpi_studio.pipeline.steps.rows import RepairRows
from qpi_studio.pipeline.steps.sparse import Reconstruct
from qpi_studio.pipeline.steps.spikes import RemoveSpikes
from qpi_studio.pipeline.steps.strain import Strain
from qpi_studio.pipeline.steps.subsample import Subsample
from qpi_studio.pipeline.steps.sweeps import AverageSweeps
from qpi_studio.version import __version__
from qpi_studio.workspace.file import open_workspace, save_workspace
from qpi_studio.workspace.follow import follow
from qpi_studio.workspace.state import Workspace

join_ipython()
