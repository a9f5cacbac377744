"""The code that runs inside 3D Slicer: conversion between nodes and files, and the worker process.

It imports only the libraries that Slicer ships and `boneatlas.common`.
"""
