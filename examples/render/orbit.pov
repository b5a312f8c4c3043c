// Two moons circle a mirror ball, once in twelve frames. `clock` is the frame's number.
#version 3.7;
global_settings { assumed_gamma 1 }
camera { location <0, 2.6, -6.5> look_at <0, 0.9, 0> right x * image_width / image_height angle 60 }
light_source { <-6, 9, -7> rgb 1 }
background { rgb <0.25, 0.35, 0.7> }
plane { y, 0 pigment { checker rgb 0.75 rgb 0.2 } }
sphere { <0, 1, 0>, 1 pigment { rgb 0.1 } finish { reflection 0.7 specular 0.6 } }
union {
  sphere { <2.2, 0.45, 0>, 0.45 pigment { rgb <0.9, 0.25, 0.05> } }
  sphere { <-2.2, 0.45, 0>, 0.45 pigment { rgb <0.1, 0.1, 0.9> } }
  finish { specular 0.4 }
  rotate y * clock * 30
}
