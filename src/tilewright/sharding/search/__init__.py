"""The plan that is predicted to be the fastest, among all that the annotations allow."""
