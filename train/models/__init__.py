"""The encoder f_θ, on any timm backbone."""
