"""Reader for DICOM still images and cine loops. Its modules import pydicom."""
