<!-- How every robot and task is lit and coloured. Nothing here affects the physics. -->
<mujoco>
  <!-- Sets how far the camera sees and how sharp shadows are. -->
  <statistic extent="10" center="0 0 1"/>
  <visual>
    <headlight ambient="0.45 0.45 0.45" diffuse="0.55 0.55 0.55" specular="0 0 0"/>
    <map zfar="500"/>
  </visual>
  <asset>
    <texture type="skybox" builtin="gradient" rgb1="0.55 0.7 0.87" rgb2="0.95 0.96 0.98" width="32" height="32"/>
    <texture name="tiles" type="2d" builtin="checker" rgb1="0.8 0.82 0.85" rgb2="0.7 0.73 0.78" width="64" height="64"/>
    <texture name="panels" builtin="checker" rgb1="1 1 1" rgb2="0.15 0.15 0.18" width="32" height="32"/>
    <material name="floor" texture="tiles" texuniform="true" texrepeat="1 1"/>
    <material name="obstacle" rgba="0.16 0.38 0.66 1"/>
    <material name="terrain" rgba="0.4 0.58 0.8 1"/>
    <material name="hazard" rgba="0.85 0.2 0.16 1" emission="0.3"/>
    <material name="paint" rgba="1 1 1 1" emission="0.3"/>
    <material name="ball" texture="panels"/>
  </asset>
</mujoco>
