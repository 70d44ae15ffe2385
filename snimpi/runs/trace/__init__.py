"""`--trace`: the true and the used value of some halo rows, epoch by epoch, in HDF5."""
