<?xml version="1.0" encoding="UTF-8"?>
<!-- Scans and RHK files have the names that Gwyddion gives them, so that both programs are offered. -->
<mime-info xmlns="http://www.freedesktop.org/standards/shared-mime-info">
  <mime-type type="application/x-qpi-studio-workspace">
    <comment>QPI Studio workspace</comment>
    <icon name="qpi-studio"/>
    <glob pattern="*.qpis"/>
  </mime-type>
  <mime-type type="application/x-nanonis-grid">
    <comment>Nanonis grid</comment>
    <icon name="qpi-studio"/>
    <glob pattern="*.3ds"/>
    <!-- 3D Studio's models end in .3ds too. -->
    <magic priority="60"><match type="string" offset="0" value="Grid dim="/></magic>
  </mime-type>
  <mime-type type="application/x-nanonis-spm">
    <comment>Nanonis scan</comment>
    <icon name="qpi-studio"/>
    <glob pattern="*.sxm"/>
    <!-- So do StarOffice's formulas in .sxm. -->
    <magic priority="60"><match type="string" offset="0" value=":NANONIS_VERSION:"/></magic>
  </mime-type>
  <mime-type type="application/x-rhk-sm4-spm">
    <comment>RHK measurement</comment>
    <icon name="qpi-studio"/>
    <glob pattern="*.sm4"/>
  </mime-type>
</mime-info>
