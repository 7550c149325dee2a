"""Denoising of Fourier-transformed maps. Arrays are (layers, y, x), periodic in q, with q = 0 at n // 2."""
