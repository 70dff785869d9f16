"""One reader for each kind of install file. They run nothing, and add what they find to a `Recipe`."""
