"""The part of the controller's REST interface that developing actions takes."""
