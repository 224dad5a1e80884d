"""The self-supervised objectives. `registry` names them."""
