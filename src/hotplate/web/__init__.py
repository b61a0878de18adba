"""HTTP serving that the fronts and the admin interface share."""
