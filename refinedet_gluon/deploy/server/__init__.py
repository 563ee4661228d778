"""Running MXNet Model Server for one model, behind a gateway."""
