"""Nanonis files written byte by byte, independently of the package."""

import subprocess
import sys
from contextlib import contextmanager

import numpy as np


def write_grid(path, channels, *, size_nm=(3.0, 2.0), centre_nm=(0, 0), angle=0.0, ends=(-0.1, 0.1), **options):
    """`channels` maps names to arrays (stored sweep, y, x).

    Options: `heights` (y, x); `order`, the (row, column) of each record; `convention` of the stored positions
    ("centre", "corner" or "edge"); `entries` to add to the header, or with None to drop; `newline`; `encoding`.
    """
    points, ny, nx = next(iter(channels.values())).shape
    rows, columns = np.array(options.get("order", list(np.ndindex(ny, nx)))).T
    u, v = (
        {"centre": (i + 0.5) / n, "corner": i / n, "edge": i / max(n - 1, 1)}[options.get("convention", "centre")] - 0.5
        for i, n in ((columns, nx), (rows, ny))
    )
    u, v, cos, sin = u * size_nm[0], v * size_nm[1], np.cos(np.radians(angle)), np.sin(np.radians(angle))
    x, y = 1e-9 * (centre_nm[0] + u * cos + v * sin), 1e-9 * (centre_nm[1] - u * sin + v * cos)
    heights = options.get("heights", 1e-12 * np.arange(ny * nx).reshape(ny, nx))[rows, columns]
    frame = [1e-9 * value for value in (*centre_nm, *size_nm)]
    entries = {
        "Grid dim": f'"{nx} x {ny}"',
        "Grid settings": ";".join(f"{value:E}" for value in (*frame, angle)),
        "Sweep Signal": '"Bias (V)"',
        "Fixed parameters": '"Sweep Start;Sweep End"',
        "Experiment parameters": '"X (m);Y (m);Z (m)"',
        "# Parameters (4 byte)": 5,
        "Experiment size (bytes)": 4 * points * len(channels),
        "Points": points,
        "Channels": f'"{";".join(channels)}"',
        **options.get("entries", {}),
    }
    lines = [f"{key}={value}" for key, value in entries.items() if value is not None]
    parameters = np.stack(np.broadcast_arrays(*ends, x, y, heights))
    body = np.concatenate([parameters, *(values[:, rows, columns] for values in channels.values())]).T
    header = options.get("newline", "\r\n").join([*lines, ":HEADER_END:", ""])
    path.write_bytes(header.encode(options.get("encoding", "utf-8")) + body.astype(">f4").tobytes())
    return path


def write_scan(path, channels, *, direction="up", size_nm=(3.0, 2.0), extra=""):
    """`channels` maps "Name unit" to an image (y, x) with row 0 at the bottom. The backward image is twice it."""
    ny, nx = next(iter(channels.values())).shape
    table = "".join("\t{}\t{}\t{}\tboth\t1.0E-9\t0.0E+0\n".format(i, *name.split()) for i, name in enumerate(channels))
    header = (
        f":NANONIS_VERSION:\n2\n:SCANIT_TYPE:\n FLOAT MSBFIRST\n:SCAN_PIXELS:\n {nx} {ny}\n"
        f":SCAN_RANGE:\n {size_nm[0]}E-9 {size_nm[1]}E-9\n:SCAN_OFFSET:\n 0 0\n:SCAN_ANGLE:\n 0\n"
        f":SCAN_DIR:\n{direction}\n:BIAS:\n 5E-2\n{extra}"
        f":DATA_INFO:\n\tChannel\tName\tUnit\tDirection\tCalibration\tOffset\n{table}\n:SCANIT_END:\n\n\n"
    )
    frames = np.array([frame for image in channels.values() for frame in (image, 2 * image[:, ::-1])])
    path.write_bytes(
        header.encode() + b"\x1a\x04" + frames[:, :: -1 if direction == "down" else 1].astype(">f4").tobytes()
    )
    return path


def spectrum_text(columns, position_nm=(1.0, 2.0)):
    head = f"Experiment\tbias spectroscopy\t\nX (m)\t{position_nm[0]}E-9\t\nY (m)\t{position_nm[1]}E-9\t\n\n[DATA]\n"
    rows = ["\t".join(f"{value:.6E}" for value in row) for row in zip(*columns.values(), strict=True)]
    return head + "\n".join(["\t".join(columns), *rows, ""])


def lattice_image(shape, period_px, angles_deg, drift=None):
    """Waves of amplitude 1, seen through a drift given as a function of the fractional (x, y)."""
    y, x = np.indices(shape, dtype=float)
    ux, uy = drift(x / shape[1], y / shape[0]) if drift else (0, 0)
    periods = np.broadcast_to(period_px, len(angles_deg))
    waves = zip(periods, np.radians(angles_deg), strict=True)
    return sum(np.cos(2 * np.pi / p * ((x - ux) * np.cos(a) + (y - uy) * np.sin(a))) for p, a in waves)


def write_small_grid(path):
    """0.1 nm pixels. The wave along x has q = 6 + 20 V rad/nm; the lattice constant is 0.4 nm, at 10°."""
    rng, shape, bias = np.random.default_rng(0), (48, 64), np.linspace(-0.07, 0.07, 15)
    atoms = lattice_image(shape, 4, (10, 100), lambda s, t: (np.sin(3 * t), 0.5 * s * s))
    wave = np.cos((6 + 20 * bias[:, None, None]) * 0.1 * np.arange(64))
    conductance = 1 + bias[:, None, None] + 0.1 * wave + 0.02 * atoms + 0.01 * rng.standard_normal((15, *shape))
    channels = {"Current (A)": 1e-9 * bias[:, None, None] * (1 + 0.02 * atoms), "LI Demod 1 X (A)": 1e-12 * conductance}
    heights = 1e-11 * (atoms + 0.2 * rng.standard_normal(shape))
    return write_grid(path, channels, size_nm=(6.4, 4.8), ends=(-0.07, 0.07), heights=heights)


@contextmanager
def slow_copy(source, target):
    """Another process writes a file in 30 pieces that end mid-record, as a microscope would. The first is there."""
    code = """
import sys, time
data, file = open(sys.argv[1], "rb").read(), open(sys.argv[2], "wb", buffering=0)
for start in range(0, len(data), size := len(data) // 30 + 1):
    file.write(data[start : start + size])
    print(flush=True)
    time.sleep(0.08)
"""
    with subprocess.Popen([sys.executable, "-c", code, source, target], stdout=subprocess.PIPE) as writer:
        writer.stdout.readline()
        yield
        writer.communicate()
