"""What both stages draw their samples with: augmented objects, scans of the photos, and matching to the labels."""
