"""What a study may add to any lifecycle: custodians, an enclave, or a transcript that anyone can verify."""
