# Your own nn.Module, e.g. model._target_=mynet.Net. Give it arguments with +model.NAME=.
name: custom
_target_: null
