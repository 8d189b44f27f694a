<!-- The humanoid, from the physical figures of dm_control's (see NOTICE). -->
<mujoco model="humanoid">
  <include file="scene.xml"/>
  <option timestep="0.005"/>

  <default>
    <default class="robot">
      <joint damping="0.2" stiffness="1" armature="0.01" solimplimit="0 0.99 0.01"/>
      <!-- Limbs slide on each other; against scenery, that one's condim of 3 wins. -->
      <geom type="capsule" condim="1" friction="0.7" solref="0.015 1" solimp="0.9 0.99 0.003" rgba="0.93 0.6 0.2 1"/>
      <default class="strong">
        <joint damping="5" stiffness="10"/>
      </default>
      <default class="left">
        <geom rgba="0.75 0.42 0.14 1"/>
      </default>
    </default>
    <motor ctrlrange="-1 1"/>
  </default>

  <worldbody>
    <body name="torso" childclass="robot">
      <freejoint name="root"/>
      <geom name="torso" size="0.07" fromto="0 -0.07 0  0 0.07 0"/>
      <geom name="upper_waist" size="0.06" fromto="-0.01 -0.06 -0.12  -0.01 0.06 -0.12"/>
      <site name="torso" rgba="0 0 0 0"/>
      <body name="head" pos="0 0 0.19">
        <geom name="head" type="sphere" size="0.09"/>
      </body>
      <body name="lower_waist" pos="-0.01 0 -0.26" quat="1 0 -0.002 0">
        <joint name="abdomen_z" class="strong" pos="0 0 0.065" axis="0 0 1" range="-45 45" stiffness="20"/>
        <joint name="abdomen_y" class="strong" pos="0 0 0.065" axis="0 1 0" range="-75 30"/>
        <geom name="lower_waist" size="0.06" fromto="0 -0.06 0  0 0.06 0"/>
        <body name="pelvis" pos="0 0 -0.165" quat="1 0 -0.002 0">
          <joint name="abdomen_x" class="strong" pos="0 0 0.1" axis="1 0 0" range="-35 35"/>
          <geom name="pelvis" size="0.09" fromto="-0.02 -0.07 0  -0.02 0.07 0"/>
          <body name="right_thigh" pos="0 -0.1 -0.04">
            <joint name="right_hip_x" class="strong" axis="1 0 0" range="-25 5"/>
            <joint name="right_hip_z" class="strong" axis="0 0 1" range="-60 35"/>
            <joint name="right_hip_y" class="strong" axis="0 1 0" range="-110 20" stiffness="20"/>
            <geom name="right_thigh" size="0.06" fromto="0 0 0  0 0.01 -0.34"/>
            <body name="right_shin" pos="0 0.01 -0.403">
              <joint name="right_knee" pos="0 0 0.02" axis="0 -1 0" range="-160 2"/>
              <geom name="right_shin" size="0.049" fromto="0 0 0  0 0 -0.3"/>
              <body name="right_foot" pos="0 0 -0.39">
                <joint name="right_ankle_y" pos="0 0 0.08" axis="0 1 0" range="-50 50" stiffness="6"/>
                <joint name="right_ankle_x" pos="0 0 0.04" axis="1 0 0.5" range="-50 50" stiffness="3"/>
                <geom name="right_outer_sole" size="0.027" fromto="-0.07 -0.02 0  0.14 -0.04 0"/>
                <geom name="right_inner_sole" size="0.027" fromto="-0.07 0 0  0.14 0.02 0"/>
              </body>
            </body>
          </body>
          <body name="left_thigh" pos="0 0.1 -0.04" childclass="left">
            <joint name="left_hip_x" class="strong" axis="-1 0 0" range="-25 5"/>
            <joint name="left_hip_z" class="strong" axis="0 0 -1" range="-60 35"/>
            <joint name="left_hip_y" class="strong" axis="0 1 0" range="-120 20" stiffness="20"/>
            <geom name="left_thigh" size="0.06" fromto="0 0 0  0 -0.01 -0.34"/>
            <body name="left_shin" pos="0 -0.01 -0.403">
              <joint name="left_knee" pos="0 0 0.02" axis="0 -1 0" range="-160 2"/>
              <geom name="left_shin" size="0.049" fromto="0 0 0  0 0 -0.3"/>
              <body name="left_foot" pos="0 0 -0.39">
                <joint name="left_ankle_y" pos="0 0 0.08" axis="0 1 0" range="-50 50" stiffness="6"/>
                <joint name="left_ankle_x" pos="0 0 0.04" axis="1 0 0.5" range="-50 50" stiffness="3"/>
                <geom name="left_outer_sole" size="0.027" fromto="-0.07 0.02 0  0.14 0.04 0"/>
                <geom name="left_inner_sole" size="0.027" fromto="-0.07 0 0  0.14 -0.02 0"/>
              </body>
            </body>
          </body>
        </body>
      </body>
      <body name="right_upper_arm" pos="0 -0.17 0.06">
        <joint name="right_shoulder1" axis="2 1 1" range="-85 60"/>
        <joint name="right_shoulder2" axis="0 -1 1" range="-85 60"/>
        <geom name="right_upper_arm" size="0.04" fromto="0 0 0  0.16 -0.16 -0.16"/>
        <body name="right_lower_arm" pos="0.18 -0.18 -0.18">
          <joint name="right_elbow" axis="0 -1 1" range="-90 50" stiffness="0"/>
          <geom name="right_lower_arm" size="0.031" fromto="0.01 0.01 0.01  0.17 0.17 0.17"/>
          <body name="right_hand" pos="0.18 0.18 0.18">
            <geom name="right_hand" type="sphere" size="0.04"/>
          </body>
        </body>
      </body>
      <body name="left_upper_arm" pos="0 0.17 0.06" childclass="left">
        <joint name="left_shoulder1" axis="2 -1 1" range="-60 85"/>
        <joint name="left_shoulder2" axis="0 1 1" range="-60 85"/>
        <geom name="left_upper_arm" size="0.04" fromto="0 0 0  0.16 0.16 -0.16"/>
        <body name="left_lower_arm" pos="0.18 0.18 -0.18">
          <joint name="left_elbow" axis="0 -1 -1" range="-90 50" stiffness="0"/>
          <geom name="left_lower_arm" size="0.031" fromto="0.01 -0.01 0.01  0.17 -0.17 0.17"/>
          <body name="left_hand" pos="0.18 -0.18 0.18">
            <geom name="left_hand" type="sphere" size="0.04"/>
          </body>
        </body>
      </body>
    </body>
  </worldbody>

  <!-- The order of the actions, which is not that of the joints. -->
  <actuator>
    <motor name="abdomen_y" joint="abdomen_y" gear="40"/>
    <motor name="abdomen_z" joint="abdomen_z" gear="40"/>
    <motor name="abdomen_x" joint="abdomen_x" gear="40"/>
    <motor name="right_hip_x" joint="right_hip_x" gear="40"/>
    <motor name="right_hip_z" joint="right_hip_z" gear="40"/>
    <motor name="right_hip_y" joint="right_hip_y" gear="120"/>
    <motor name="right_knee" joint="right_knee" gear="80"/>
    <motor name="right_ankle_x" joint="right_ankle_x" gear="20"/>
    <motor name="right_ankle_y" joint="right_ankle_y" gear="20"/>
    <motor name="left_hip_x" joint="left_hip_x" gear="40"/>
    <motor name="left_hip_z" joint="left_hip_z" gear="40"/>
    <motor name="left_hip_y" joint="left_hip_y" gear="120"/>
    <motor name="left_knee" joint="left_knee" gear="80"/>
    <motor name="left_ankle_x" joint="left_ankle_x" gear="20"/>
    <motor name="left_ankle_y" joint="left_ankle_y" gear="20"/>
    <motor name="right_shoulder1" joint="right_shoulder1" gear="20"/>
    <motor name="right_shoulder2" joint="right_shoulder2" gear="20"/>
    <motor name="right_elbow" joint="right_elbow" gear="40"/>
    <motor name="left_shoulder1" joint="left_shoulder1" gear="20"/>
    <motor name="left_shoulder2" joint="left_shoulder2" gear="20"/>
    <motor name="left_elbow" joint="left_elbow" gear="40"/>
  </actuator>

  <sensor>
    <!-- Never read: MuJoCo computes the observed contact forces only if a sensor needs them. -->
    <accelerometer site="torso"/>
  </sensor>
</mujoco>
