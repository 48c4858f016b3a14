name: Spatial differential expression
description: From a tissue to tables and plots with smiDE
create_dir: false
