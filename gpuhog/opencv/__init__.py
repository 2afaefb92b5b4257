"""A stand-in for `cv2.HOGDescriptor`. Here alone, sizes are (width, height) and colour is BGR."""

from gpuhog.opencv.descriptor import HOGDescriptor

HOGDescriptor_getDefaultPeopleDetector = HOGDescriptor.getDefaultPeopleDetector
HOGDescriptor_getDaimlerPeopleDetector = HOGDescriptor.getDaimlerPeopleDetector
HOGDescriptor_L2Hys = HOGDESCRIPTOR_L2HYS = HOGDescriptor.L2Hys
HOGDescriptor_DEFAULT_NLEVELS = HOGDESCRIPTOR_DEFAULT_NLEVELS = HOGDescriptor.DEFAULT_NLEVELS

__all__ = ["HOGDescriptor", "HOGDescriptor_getDaimlerPeopleDetector", "HOGDescriptor_getDefaultPeopleDetector"]
