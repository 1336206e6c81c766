"""What every operator that slides a window over spatial axes needs: parameters and arithmetic.

The array that the window slides over is called the image, and the array with one element for each
position of the window is called the result.
"""
