"""The SDK's private implementation. Anything here may change in any release."""
