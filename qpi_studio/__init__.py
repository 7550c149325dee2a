"""Quasiparticle interference analysis for scanning tunnelling microscopy."""
