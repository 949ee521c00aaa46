"""Writes the HTML page that compares run folders. It reads only their plain files, and imports none of their code.

`reading` and `rows` read each folder, and `pooling` gathers the members that differ only in their seed. `page` lays out
the `tables` and the `charts`, whose curves come from `bands` and whose scales come from `scales`. `overall`
sums up over the tasks, on the scale of any `references`, and `figure` draws that as a PDF.
"""
