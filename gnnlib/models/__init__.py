"""The models. Import one from its family's file; `registry` lists them all and needs no torch."""
