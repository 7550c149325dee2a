"""From features in a cut or a q-space map to peaks, bands and Fermi surfaces."""
