"""The process and the hardware: errors, files, threads, devices and loading MXNet."""
