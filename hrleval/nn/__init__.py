"""Networks, their inference and recurrent state, and the devices that they run on."""
