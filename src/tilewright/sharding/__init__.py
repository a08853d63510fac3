"""Dividing a program among ranks: which loops are split over which axes of a grid."""
