"""Not part of the SDK: anything here may change in any release."""
