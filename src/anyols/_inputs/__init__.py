"""The boundary: check what users pass and turn it into rows. Inside, everything is trusted."""
