"""A stand-in for `cv2.HOGDescriptor`. Here alone, sizes are (width, height) and colour is BGR.

As in `cv2`, `HOGDescriptor_getDefaultPeopleDetector` and `HOGDescriptor_getDaimlerPeopleDetector` are second names for
two static methods of the class. Its constants `L2Hys` and `DEFAULT_NLEVELS` have OpenCV's second names too.
"""

from gpuhog.opencv.descriptor import HOGDescriptor

HOGDescriptor_getDefaultPeopleDetector = HOGDescriptor.getDefaultPeopleDetector
HOGDescriptor_getDaimlerPeopleDetector = HOGDescriptor.getDaimlerPeopleDetector
HOGDescriptor_L2Hys = HOGDESCRIPTOR_L2HYS = HOGDescriptor.L2Hys
HOGDescriptor_DEFAULT_NLEVELS = HOGDESCRIPTOR_DEFAULT_NLEVELS = HOGDescriptor.DEFAULT_NLEVELS

__all__ = ["HOGDescriptor", "HOGDescriptor_getDaimlerPeopleDetector", "HOGDescriptor_getDefaultPeopleDetector"]
