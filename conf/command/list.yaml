# @package _global_
_target_: hrleval.commands.listing.Listing
