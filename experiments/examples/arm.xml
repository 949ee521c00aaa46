<mujoco model="arm">
  <option timestep="0.02" gravity="0 0 0"/>
  <default>
    <joint axis="0 0 1" damping="1" armature="0.05"/>
    <geom type="capsule" size="0.03" fromto="0 0 0 0.3 0 0" contype="0" conaffinity="0"/>
    <motor gear="5" ctrlrange="-1 1"/>
  </default>
  <worldbody>
    <body>
      <joint name="shoulder"/>
      <geom/>
      <body pos="0.3 0 0">
        <joint name="elbow"/>
        <geom/>
        <site name="hand" pos="0.3 0 0"/>
      </body>
    </body>
  </worldbody>
  <actuator>
    <motor joint="shoulder"/>
    <motor joint="elbow"/>
  </actuator>
</mujoco>
