"""All that reprodata knows of each framework, one folder for each. `reprodata.registry` names them."""
