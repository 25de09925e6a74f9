<?xml version="1.0" encoding="UTF-8"?>
<testsuites name="difftest" tests="25" failures="0" errors="0" time="80.986">
  <testsuite name="difftest" tests="25" failures="0" errors="0" time="80.986" skipped="4">
    <properties>
      <property name="seed" value="2" />
      <property name="difftest" value="0.1.0" />
      <property name="python" value="3.11.7" />
      <property name="platform" value="Linux x86_64" />
      <property name="numpy" value="2.4.6" />
      <property name="hypothesis" value="6.179.0" />
      <property name="reference" value="0.1.0" />
      <property name="litert" value="2.4.1" />
      <property name="litert-builtin" value="2.4.1" />
      <property name="litert-ref" value="2.4.1" />
    </properties>
    <testcase classname="models/float_cnn.tflite" name="reference" time="4.895">
      <system-out>identical
reference:no-copy against reference:copy: identical, 0/7 operators judged
reference:inline against reference:copy: identical, 0/7 operators judged
reference:trailing against reference:copy: identical, 0/7 operators judged
reference:merged against reference:copy: identical, 0/7 operators judged
reference:split against reference:copy: identical, 0/7 operators judged
reference:least-aligned against reference:copy: identical, 0/7 operators judged
reference:scrubbed against reference:copy: identical, 0/7 operators judged
reference:poisoned against reference:copy: identical, 0/7 operators judged
reference:shared against reference:copy: identical, 0/7 operators judged
reference:as-inputs against reference:copy: identical, 0/7 operators judged</system-out>
    </testcase>
    <testcase classname="models/float_cnn.tflite" name="litert" time="4.895">
      <system-out>rounding
litert:no-copy against litert:copy: identical, 7/7 operators judged, resolution 0.00095%
litert:no-reuse against litert:copy: identical, 7/7 operators judged, resolution 0.00095%
litert:inline against litert:copy: identical, 7/7 operators judged, resolution 0.00095%
litert:trailing against litert:copy: identical, 7/7 operators judged, resolution 0.00095%
litert:merged against litert:copy: identical, 7/7 operators judged, resolution 0.00095%
litert:split against litert:copy: identical, 7/7 operators judged, resolution 0.00095%
litert:least-aligned against litert:copy: identical, 7/7 operators judged, resolution 0.00095%
litert:cache-cold against litert:copy: identical, 7/7 operators judged, resolution 0.00095%
litert:cache-warm against litert:cache-cold: identical, 7/7 operators judged, resolution 0.00095%
litert:poisoned against litert:copy: identical, 7/7 operators judged, resolution 0.00095%
litert:shared against litert:copy: identical, 7/7 operators judged, resolution 0.00095%
litert:as-inputs against litert:copy: rounding, 7/7 operators judged, resolution 0.00095%
litert:default against litert:copy: identical, 7/7 operators judged, resolution 0.00095%
litert:threads against litert:copy: identical, 7/7 operators judged, resolution 0.00095%
litert:threads-3 against litert:copy: identical, 7/7 operators judged, resolution 0.00095%
litert:threads-4 against litert:copy: identical, 7/7 operators judged, resolution 0.00095%
litert:concurrent against litert:no-copy: identical, 7/7 operators judged, resolution 0.00095%
litert:copy against reference:copy: rounding, 7/7 operators judged, resolution 0.00095%</system-out>
    </testcase>
    <testcase classname="models/float_cnn.tflite" name="litert-builtin" time="4.895">
      <system-out>rounding
litert-builtin:no-copy against litert-builtin:copy: identical, 7/7 operators judged, resolution 0.00093%
litert-builtin:no-reuse against litert-builtin:copy: identical, 7/7 operators judged, resolution 0.00093%
litert-builtin:inline against litert-builtin:copy: identical, 7/7 operators judged, resolution 0.00093%
litert-builtin:trailing against litert-builtin:copy: identical, 7/7 operators judged, resolution 0.00093%
litert-builtin:merged against litert-builtin:copy: identical, 7/7 operators judged, resolution 0.00093%
litert-builtin:split against litert-builtin:copy: identical, 7/7 operators judged, resolution 0.00093%
litert-builtin:least-aligned against litert-builtin:copy: identical, 7/7 operators judged, resolution 0.00093%
litert-builtin:poisoned against litert-builtin:copy: identical, 7/7 operators judged, resolution 0.00093%
litert-builtin:shared against litert-builtin:copy: identical, 7/7 operators judged, resolution 0.00093%
litert-builtin:as-inputs against litert-builtin:copy: identical, 7/7 operators judged, resolution 0.00093%
litert-builtin:default against litert-builtin:copy: identical, 7/7 operators judged, resolution 0.00093%
litert-builtin:threads against litert-builtin:copy: identical, 7/7 operators judged, resolution 0.00093%
litert-builtin:threads-3 against litert-builtin:copy: identical, 7/7 operators judged, resolution 0.00093%
litert-builtin:threads-4 against litert-builtin:copy: identical, 7/7 operators judged, resolution 0.00093%
litert-builtin:concurrent against litert-builtin:no-copy: identical, 7/7 operators judged, resolution 0.00093%
litert-builtin:copy against reference:copy: rounding, 7/7 operators judged, resolution 0.00093%</system-out>
    </testcase>
    <testcase classname="models/float_cnn.tflite" name="litert-ref" time="4.895">
      <system-out>rounding
litert-ref:no-copy against litert-ref:copy: identical, 7/7 operators judged, resolution 0.00093%
litert-ref:no-reuse against litert-ref:copy: identical, 7/7 operators judged, resolution 0.00093%
litert-ref:inline against litert-ref:copy: identical, 7/7 operators judged, resolution 0.00093%
litert-ref:trailing against litert-ref:copy: identical, 7/7 operators judged, resolution 0.00093%
litert-ref:merged against litert-ref:copy: identical, 7/7 operators judged, resolution 0.00093%
litert-ref:split against litert-ref:copy: identical, 7/7 operators judged, resolution 0.00093%
litert-ref:least-aligned against litert-ref:copy: identical, 7/7 operators judged, resolution 0.00093%
litert-ref:poisoned against litert-ref:copy: identical, 7/7 operators judged, resolution 0.00093%
litert-ref:shared against litert-ref:copy: identical, 7/7 operators judged, resolution 0.00093%
litert-ref:as-inputs against litert-ref:copy: identical, 7/7 operators judged, resolution 0.00093%
litert-ref:default against litert-ref:copy: identical, 7/7 operators judged, resolution 0.00093%
litert-ref:threads against litert-ref:copy: identical, 7/7 operators judged, resolution 0.00093%
litert-ref:threads-3 against litert-ref:copy: identical, 7/7 operators judged, resolution 0.00093%
litert-ref:threads-4 against litert-ref:copy: identical, 7/7 operators judged, resolution 0.00093%
litert-ref:concurrent against litert-ref:no-copy: identical, 7/7 operators judged, resolution 0.00093%
litert-ref:copy against reference:copy: rounding, 7/7 operators judged, resolution 0.00093%</system-out>
    </testcase>
    <testcase classname="models/int8_cnn.tflite" name="reference" time="2.616">
      <system-out>identical
reference:no-copy against reference:copy: identical, 0/7 operators judged
reference:inline against reference:copy: identical, 0/7 operators judged
reference:trailing against reference:copy: identical, 0/7 operators judged
reference:merged against reference:copy: identical, 0/7 operators judged
reference:split against reference:copy: identical, 0/7 operators judged
reference:least-aligned against reference:copy: identical, 0/7 operators judged
reference:scrubbed against reference:copy: identical, 0/7 operators judged
reference:poisoned against reference:copy: identical, 0/7 operators judged
reference:shared against reference:copy: identical, 0/7 operators judged
reference:as-inputs against reference:copy: identical, 0/7 operators judged</system-out>
    </testcase>
    <testcase classname="models/int8_cnn.tflite" name="litert" time="2.616">
      <system-out>rounding
litert:no-copy against litert:copy: identical, 7/7 operators judged, resolution 0.78% (2 steps)
litert:no-reuse against litert:copy: identical, 7/7 operators judged, resolution 0.78% (2 steps)
litert:inline against litert:copy: identical, 7/7 operators judged, resolution 0.78% (2 steps)
litert:trailing against litert:copy: identical, 7/7 operators judged, resolution 0.78% (2 steps)
litert:merged against litert:copy: identical, 7/7 operators judged, resolution 0.78% (2 steps)
litert:split against litert:copy: identical, 7/7 operators judged, resolution 0.78% (2 steps)
litert:least-aligned against litert:copy: identical, 7/7 operators judged, resolution 0.78% (2 steps)
litert:cache-cold against litert:copy: identical, 7/7 operators judged, resolution 0.78% (2 steps)
litert:cache-warm against litert:cache-cold: identical, 7/7 operators judged, resolution 0.78% (2 steps)
litert:poisoned against litert:copy: identical, 7/7 operators judged, resolution 0.78% (2 steps)
litert:shared against litert:copy: identical, 7/7 operators judged, resolution 0.78% (2 steps)
litert:as-inputs against litert:copy: rounding, 7/7 operators judged, resolution 0.78% (2 steps)
litert:default against litert:copy: identical, 7/7 operators judged, resolution 0.78% (2 steps)
litert:threads against litert:copy: identical, 7/7 operators judged, resolution 0.78% (2 steps)
litert:threads-3 against litert:copy: identical, 7/7 operators judged, resolution 0.78% (2 steps)
litert:threads-4 against litert:copy: identical, 7/7 operators judged, resolution 0.78% (2 steps)
litert:concurrent against litert:no-copy: identical, 7/7 operators judged, resolution 0.78% (2 steps)
litert:copy against reference:copy: identical, 7/7 operators judged, resolution 0.78% (2 steps)</system-out>
    </testcase>
    <testcase classname="models/int8_cnn.tflite" name="litert-builtin" time="2.616">
      <system-out>rounding
litert-builtin:no-copy against litert-builtin:copy: identical, 7/7 operators judged, resolution 0.78% (2 steps)
litert-builtin:no-reuse against litert-builtin:copy: identical, 7/7 operators judged, resolution 0.78% (2 steps)
litert-builtin:inline against litert-builtin:copy: identical, 7/7 operators judged, resolution 0.78% (2 steps)
litert-builtin:trailing against litert-builtin:copy: identical, 7/7 operators judged, resolution 0.78% (2 steps)
litert-builtin:merged against litert-builtin:copy: identical, 7/7 operators judged, resolution 0.78% (2 steps)
litert-builtin:split against litert-builtin:copy: identical, 7/7 operators judged, resolution 0.78% (2 steps)
litert-builtin:least-aligned against litert-builtin:copy: identical, 7/7 operators judged, resolution 0.78% (2 steps)
litert-builtin:poisoned against litert-builtin:copy: identical, 7/7 operators judged, resolution 0.78% (2 steps)
litert-builtin:shared against litert-builtin:copy: identical, 7/7 operators judged, resolution 0.78% (2 steps)
litert-builtin:as-inputs against litert-builtin:copy: identical, 7/7 operators judged, resolution 0.78% (2 steps)
litert-builtin:default against litert-builtin:copy: identical, 7/7 operators judged, resolution 0.78% (2 steps)
litert-builtin:threads against litert-builtin:copy: identical, 7/7 operators judged, resolution 0.78% (2 steps)
litert-builtin:threads-3 against litert-builtin:copy: identical, 7/7 operators judged, resolution 0.78% (2 steps)
litert-builtin:threads-4 against litert-builtin:copy: identical, 7/7 operators judged, resolution 0.78% (2 steps)
litert-builtin:concurrent against litert-builtin:no-copy: identical, 7/7 operators judged, resolution 0.78% (2 steps)
litert-builtin:copy against reference:copy: rounding, 7/7 operators judged, resolution 0.78% (2 steps)</system-out>
    </testcase>
    <testcase classname="models/int8_cnn.tflite" name="litert-ref" time="2.616">
      <system-out>rounding
litert-ref:no-copy against litert-ref:copy: identical, 7/7 operators judged, resolution 0.78% (2 steps)
litert-ref:no-reuse against litert-ref:copy: identical, 7/7 operators judged, resolution 0.78% (2 steps)
litert-ref:inline against litert-ref:copy: identical, 7/7 operators judged, resolution 0.78% (2 steps)
litert-ref:trailing against litert-ref:copy: identical, 7/7 operators judged, resolution 0.78% (2 steps)
litert-ref:merged against litert-ref:copy: identical, 7/7 operators judged, resolution 0.78% (2 steps)
litert-ref:split against litert-ref:copy: identical, 7/7 operators judged, resolution 0.78% (2 steps)
litert-ref:least-aligned against litert-ref:copy: identical, 7/7 operators judged, resolution 0.78% (2 steps)
litert-ref:poisoned against litert-ref:copy: identical, 7/7 operators judged, resolution 0.78% (2 steps)
litert-ref:shared against litert-ref:copy: identical, 7/7 operators judged, resolution 0.78% (2 steps)
litert-ref:as-inputs against litert-ref:copy: identical, 7/7 operators judged, resolution 0.78% (2 steps)
litert-ref:default against litert-ref:copy: identical, 7/7 operators judged, resolution 0.78% (2 steps)
litert-ref:threads against litert-ref:copy: identical, 7/7 operators judged, resolution 0.78% (2 steps)
litert-ref:threads-3 against litert-ref:copy: identical, 7/7 operators judged, resolution 0.78% (2 steps)
litert-ref:threads-4 against litert-ref:copy: identical, 7/7 operators judged, resolution 0.78% (2 steps)
litert-ref:concurrent against litert-ref:no-copy: identical, 7/7 operators judged, resolution 0.78% (2 steps)
litert-ref:copy against reference:copy: rounding, 7/7 operators judged, resolution 0.78% (2 steps)</system-out>
    </testcase>
    <testcase classname="models/loop.tflite" name="reference" time="2.686">
      <system-out>identical
reference:no-copy against reference:copy: identical, 0/4 operators judged
reference:inline against reference:copy: identical, 0/4 operators judged
reference:trailing against reference:copy: identical, 0/4 operators judged
reference:merged against reference:copy: identical, 0/4 operators judged
reference:split against reference:copy: identical, 0/4 operators judged
reference:least-aligned against reference:copy: identical, 0/4 operators judged
reference:scrubbed against reference:copy: identical, 0/4 operators judged
reference:poisoned against reference:copy: identical, 0/4 operators judged
reference:shared against reference:copy: identical, 0/4 operators judged
reference:as-inputs against reference:copy: identical, 0/4 operators judged</system-out>
    </testcase>
    <testcase classname="models/loop.tflite" name="litert" time="2.686">
      <system-out>rounding
litert:no-copy against litert:copy: identical, 4/4 operators judged, resolution 0.000074%
litert:no-reuse against litert:copy: identical, 4/4 operators judged, resolution 0.000074%
litert:inline against litert:copy: identical, 4/4 operators judged, resolution 0.000074%
litert:trailing against litert:copy: identical, 4/4 operators judged, resolution 0.000074%
litert:merged against litert:copy: identical, 4/4 operators judged, resolution 0.000074%
litert:split against litert:copy: identical, 4/4 operators judged, resolution 0.000074%
litert:least-aligned against litert:copy: identical, 4/4 operators judged, resolution 0.000074%
litert:cache-cold against litert:copy: identical, 4/4 operators judged, resolution 0.000074%
litert:cache-warm against litert:cache-cold: identical, 4/4 operators judged, resolution 0.000074%
litert:poisoned against litert:copy: identical, 4/4 operators judged, resolution 0.000074%
litert:shared against litert:copy: identical, 4/4 operators judged, resolution 0.000074%
litert:as-inputs against litert:copy: identical, 4/4 operators judged, resolution 0.000074%
litert:default against litert:copy: identical, 4/4 operators judged, resolution 0.000074%
litert:threads against litert:copy: identical, 4/4 operators judged, resolution 0.000074%
litert:threads-3 against litert:copy: identical, 4/4 operators judged, resolution 0.000074%
litert:threads-4 against litert:copy: identical, 4/4 operators judged, resolution 0.000074%
litert:concurrent against litert:no-copy: identical, 4/4 operators judged, resolution 0.000074%
litert:copy against reference:copy: rounding, 4/4 operators judged, resolution 0.000074%</system-out>
    </testcase>
    <testcase classname="models/loop.tflite" name="litert-builtin" time="2.686">
      <system-out>rounding
litert-builtin:no-copy against litert-builtin:copy: identical, 4/4 operators judged, resolution 0.000077%
litert-builtin:no-reuse against litert-builtin:copy: identical, 4/4 operators judged, resolution 0.000077%
litert-builtin:inline against litert-builtin:copy: identical, 4/4 operators judged, resolution 0.000077%
litert-builtin:trailing against litert-builtin:copy: identical, 4/4 operators judged, resolution 0.000077%
litert-builtin:merged against litert-builtin:copy: identical, 4/4 operators judged, resolution 0.000077%
litert-builtin:split against litert-builtin:copy: identical, 4/4 operators judged, resolution 0.000077%
litert-builtin:least-aligned against litert-builtin:copy: identical, 4/4 operators judged, resolution 0.000077%
litert-builtin:poisoned against litert-builtin:copy: identical, 4/4 operators judged, resolution 0.000077%
litert-builtin:shared against litert-builtin:copy: identical, 4/4 operators judged, resolution 0.000077%
litert-builtin:as-inputs against litert-builtin:copy: identical, 4/4 operators judged, resolution 0.000077%
litert-builtin:default against litert-builtin:copy: identical, 4/4 operators judged, resolution 0.000077%
litert-builtin:threads against litert-builtin:copy: identical, 4/4 operators judged, resolution 0.000077%
litert-builtin:threads-3 against litert-builtin:copy: identical, 4/4 operators judged, resolution 0.000077%
litert-builtin:threads-4 against litert-builtin:copy: identical, 4/4 operators judged, resolution 0.000077%
litert-builtin:concurrent against litert-builtin:no-copy: identical, 4/4 operators judged, resolution 0.000077%
litert-builtin:copy against reference:copy: rounding, 4/4 operators judged, resolution 0.000077%</system-out>
    </testcase>
    <testcase classname="models/loop.tflite" name="litert-ref" time="2.686">
      <system-out>rounding
litert-ref:no-copy against litert-ref:copy: identical, 4/4 operators judged, resolution 0.000074%
litert-ref:no-reuse against litert-ref:copy: identical, 4/4 operators judged, resolution 0.000074%
litert-ref:inline against litert-ref:copy: identical, 4/4 operators judged, resolution 0.000074%
litert-ref:trailing against litert-ref:copy: identical, 4/4 operators judged, resolution 0.000074%
litert-ref:merged against litert-ref:copy: identical, 4/4 operators judged, resolution 0.000074%
litert-ref:split against litert-ref:copy: identical, 4/4 operators judged, resolution 0.000074%
litert-ref:least-aligned against litert-ref:copy: identical, 4/4 operators judged, resolution 0.000074%
litert-ref:poisoned against litert-ref:copy: identical, 4/4 operators judged, resolution 0.000074%
litert-ref:shared against litert-ref:copy: identical, 4/4 operators judged, resolution 0.000074%
litert-ref:as-inputs against litert-ref:copy: identical, 4/4 operators judged, resolution 0.000074%
litert-ref:default against litert-ref:copy: identical, 4/4 operators judged, resolution 0.000074%
litert-ref:threads against litert-ref:copy: identical, 4/4 operators judged, resolution 0.000074%
litert-ref:threads-3 against litert-ref:copy: identical, 4/4 operators judged, resolution 0.000074%
litert-ref:threads-4 against litert-ref:copy: identical, 4/4 operators judged, resolution 0.000074%
litert-ref:concurrent against litert-ref:no-copy: identical, 4/4 operators judged, resolution 0.000074%
litert-ref:copy against reference:copy: rounding, 4/4 operators judged, resolution 0.000074%</system-out>
    </testcase>
    <testcase classname="models/mlp.circle" name="reference" time="2.888">
      <system-out>identical
reference:no-copy against reference:copy: identical, 0/2 operators judged
reference:inline against reference:copy: identical, 0/2 operators judged
reference:trailing against reference:copy: identical, 0/2 operators judged
reference:merged against reference:copy: identical, 0/2 operators judged
reference:split against reference:copy: identical, 0/2 operators judged
reference:least-aligned against reference:copy: identical, 0/2 operators judged
reference:scrubbed against reference:copy: identical, 0/2 operators judged
reference:poisoned against reference:copy: identical, 0/2 operators judged
reference:shared against reference:copy: identical, 0/2 operators judged
reference:as-inputs against reference:copy: identical, 0/2 operators judged</system-out>
    </testcase>
    <testcase classname="models/mlp.circle" name="litert" time="2.888">
      <system-out>rounding
litert:no-copy against litert:copy: identical, 2/2 operators judged, resolution 0.00023%
litert:no-reuse against litert:copy: identical, 2/2 operators judged, resolution 0.00023%
litert:inline against litert:copy: identical, 2/2 operators judged, resolution 0.00023%
litert:trailing against litert:copy: identical, 2/2 operators judged, resolution 0.00023%
litert:merged against litert:copy: identical, 2/2 operators judged, resolution 0.00023%
litert:split against litert:copy: identical, 2/2 operators judged, resolution 0.00023%
litert:least-aligned against litert:copy: identical, 2/2 operators judged, resolution 0.00023%
litert:cache-cold against litert:copy: identical, 2/2 operators judged, resolution 0.00023%
litert:cache-warm against litert:cache-cold: identical, 2/2 operators judged, resolution 0.00023%
litert:poisoned against litert:copy: identical, 2/2 operators judged, resolution 0.00023%
litert:shared against litert:copy: identical, 2/2 operators judged, resolution 0.00023%
litert:as-inputs against litert:copy: rounding, 2/2 operators judged, resolution 0.00024%
litert:default against litert:copy: identical, 2/2 operators judged, resolution 0.00023%
litert:threads against litert:copy: identical, 2/2 operators judged, resolution 0.00023%
litert:threads-3 against litert:copy: identical, 2/2 operators judged, resolution 0.00023%
litert:threads-4 against litert:copy: identical, 2/2 operators judged, resolution 0.00023%
litert:concurrent against litert:no-copy: identical, 2/2 operators judged, resolution 0.00023%
litert:copy against reference:copy: rounding, 2/2 operators judged, resolution 0.00023%</system-out>
    </testcase>
    <testcase classname="models/mlp.circle" name="litert-builtin" time="2.888">
      <system-out>rounding
litert-builtin:no-copy against litert-builtin:copy: identical, 2/2 operators judged, resolution 0.00024%
litert-builtin:no-reuse against litert-builtin:copy: identical, 2/2 operators judged, resolution 0.00024%
litert-builtin:inline against litert-builtin:copy: identical, 2/2 operators judged, resolution 0.00024%
litert-builtin:trailing against litert-builtin:copy: identical, 2/2 operators judged, resolution 0.00024%
litert-builtin:merged against litert-builtin:copy: identical, 2/2 operators judged, resolution 0.00024%
litert-builtin:split against litert-builtin:copy: identical, 2/2 operators judged, resolution 0.00024%
litert-builtin:least-aligned against litert-builtin:copy: identical, 2/2 operators judged, resolution 0.00024%
litert-builtin:poisoned against litert-builtin:copy: identical, 2/2 operators judged, resolution 0.00024%
litert-builtin:shared against litert-builtin:copy: identical, 2/2 operators judged, resolution 0.00024%
litert-builtin:as-inputs against litert-builtin:copy: identical, 2/2 operators judged, resolution 0.00024%
litert-builtin:default against litert-builtin:copy: identical, 2/2 operators judged, resolution 0.00024%
litert-builtin:threads against litert-builtin:copy: identical, 2/2 operators judged, resolution 0.00024%
litert-builtin:threads-3 against litert-builtin:copy: identical, 2/2 operators judged, resolution 0.00024%
litert-builtin:threads-4 against litert-builtin:copy: identical, 2/2 operators judged, resolution 0.00024%
litert-builtin:concurrent against litert-builtin:no-copy: identical, 2/2 operators judged, resolution 0.00024%
litert-builtin:copy against reference:copy: rounding, 2/2 operators judged, resolution 0.00024%</system-out>
    </testcase>
    <testcase classname="models/mlp.circle" name="litert-ref" time="2.888">
      <system-out>rounding
litert-ref:no-copy against litert-ref:copy: identical, 2/2 operators judged, resolution 0.00024%
litert-ref:no-reuse against litert-ref:copy: identical, 2/2 operators judged, resolution 0.00024%
litert-ref:inline against litert-ref:copy: identical, 2/2 operators judged, resolution 0.00024%
litert-ref:trailing against litert-ref:copy: identical, 2/2 operators judged, resolution 0.00024%
litert-ref:merged against litert-ref:copy: identical, 2/2 operators judged, resolution 0.00024%
litert-ref:split against litert-ref:copy: identical, 2/2 operators judged, resolution 0.00024%
litert-ref:least-aligned against litert-ref:copy: identical, 2/2 operators judged, resolution 0.00024%
litert-ref:poisoned against litert-ref:copy: identical, 2/2 operators judged, resolution 0.00024%
litert-ref:shared against litert-ref:copy: identical, 2/2 operators judged, resolution 0.00024%
litert-ref:as-inputs against litert-ref:copy: identical, 2/2 operators judged, resolution 0.00024%
litert-ref:default against litert-ref:copy: identical, 2/2 operators judged, resolution 0.00024%
litert-ref:threads against litert-ref:copy: identical, 2/2 operators judged, resolution 0.00024%
litert-ref:threads-3 against litert-ref:copy: identical, 2/2 operators judged, resolution 0.00024%
litert-ref:threads-4 against litert-ref:copy: identical, 2/2 operators judged, resolution 0.00024%
litert-ref:concurrent against litert-ref:no-copy: identical, 2/2 operators judged, resolution 0.00024%
litert-ref:copy against reference:copy: rounding, 2/2 operators judged, resolution 0.00024%</system-out>
    </testcase>
    <testcase classname="models/running_mlp.pte" name="reference" time="4.158">
      <system-out>identical
reference:no-copy against reference:copy: identical, 0/5 operators judged
reference:planned against reference:copy: identical, 0/5 operators judged
reference:constant-buffer against reference:copy: identical, 0/5 operators judged
reference:segment against reference:copy: identical, 0/5 operators judged
reference:ptd against reference:copy: identical, 0/5 operators judged
reference:no-reuse against reference:copy: identical, 0/5 operators judged
reference:merged against reference:copy: identical, 0/5 operators judged
reference:split against reference:copy: identical, 0/5 operators judged
reference:scrubbed against reference:copy: identical, 0/5 operators judged
reference:poisoned against reference:copy: identical, 0/5 operators judged
reference:shared against reference:copy: identical, 0/5 operators judged
reference:as-inputs against reference:copy: identical, 0/5 operators judged</system-out>
    </testcase>
    <testcase classname="models/defects/int4_embedding.tflite" name="reference" time="2.546">
      <system-out>identical
reference:no-copy against reference:copy: identical, 0/3 operators judged
reference:inline against reference:copy: identical, 0/3 operators judged
reference:trailing against reference:copy: identical, 0/3 operators judged
reference:merged against reference:copy: identical, 0/3 operators judged
reference:split against reference:copy: identical, 0/3 operators judged
reference:least-aligned against reference:copy: identical, 0/3 operators judged
reference:scrubbed against reference:copy: identical, 0/3 operators judged
reference:poisoned against reference:copy: identical, 0/3 operators judged
reference:shared against reference:copy: identical, 0/3 operators judged
reference:as-inputs against reference:copy: identical, 0/3 operators judged</system-out>
    </testcase>
    <testcase classname="models/defects/int4_embedding.tflite" name="litert" time="2.546">
      <skipped type="known" message="known: litert:copy is wrong at operator 0, EMBEDDING_LOOKUP &quot;t2&quot; (float32[1,5]) (LiteRT misreads an int4 row that starts in the middle of a byte)">litert:copy is wrong at operator 0, EMBEDDING_LOOKUP "t2" (float32[1,5])
  exact 0   got 1.5   allowed 1.2e-38   (element [0, 3]; 5 of 5 are wrong)
  also on litert:no-copy, litert:concurrent, litert:no-reuse, litert:inline, litert:trailing, litert:merged, litert:split, litert:least-aligned, litert:cache-cold, litert:cache-warm, litert:poisoned, litert:shared, litert:default, litert:threads, litert:threads-3, litert:threads-4, litert:as-inputs, litert-builtin:copy, litert-builtin:no-copy, litert-builtin:concurrent, litert-builtin:no-reuse, litert-builtin:inline, litert-builtin:trailing, litert-builtin:merged, litert-builtin:split, litert-bu…tert-builtin:poisoned, litert-builtin:shared, litert-builtin:as-inputs, litert-builtin:default, litert-builtin:threads, litert-builtin:threads-3, litert-builtin:threads-4, litert-ref:copy, litert-ref:no-copy, litert-ref:concurrent, litert-ref:no-reuse, litert-ref:inline, litert-ref:trailing, litert-ref:merged, litert-ref:split, litert-ref:least-aligned, litert-ref:poisoned, litert-ref:shared, litert-ref:as-inputs, litert-ref:default, litert-ref:threads, litert-ref:threads-3, litert-ref:threads-4
in the catalogue as litert-embedding-int4-odd-rows (defect): An int4 row that starts in the middle of a byte is read one element early
  seen in: LiteRT 2.4.1
  source: google-ai-edge/LiteRT: tflite/kernels/embedding_lookup.cc, EvalHybrid
  workaround: none is known
output 0 "t2" (float32[1,5]): 7 of 20 bytes differ, first at byte 3 = element [0, 0]
  reference     00 00 80 be   -0.25
  litert:copy   00 00 80 3e   0.25
  largest difference: 1.5 absolute, 2116026368 ULP
fingerprint: 396ac316a8bc (known: LiteRT misreads an int4 row that starts in the middle of a byte)
reproduce: difftest replay reports/sample/int4_embedding-embedding_lookup-396ac33001
litert:no-copy against litert:copy: identical, 3/3 operators judged, resolution 0.00011%
litert:no-reuse against litert:copy: identical, 3/3 operators judged, resolution 0.00011%
litert:inline against litert:copy: identical, 3/3 operators judged, resolution 0.00011%
litert:trailing against litert:copy: identical, 3/3 operators judged, resolution 0.00011%
litert:merged against litert:copy: identical, 3/3 operators judged, resolution 0.00011%
litert:split against litert:copy: identical, 3/3 operators judged, resolution 0.00011%
litert:least-aligned against litert:copy: identical, 3/3 operators judged, resolution 0.00011%
litert:cache-cold against litert:copy: identical, 3/3 operators judged, resolution 0.00011%
litert:cache-warm against litert:cache-cold: identical, 3/3 operators judged, resolution 0.00011%
litert:poisoned against litert:copy: identical, 3/3 operators judged, resolution 0.00011%
litert:shared against litert:copy: identical, 3/3 operators judged, resolution 0.00011%
litert:as-inputs against litert:copy: mismatch, 3/3 operators judged, resolution 0.00011%
litert:default against litert:copy: identical, 3/3 operators judged, resolution 0.00011%
litert:threads against litert:copy: identical, 3/3 operators judged, resolution 0.00011%
litert:threads-3 against litert:copy: identical, 3/3 operators judged, resolution 0.00011%
litert:threads-4 against litert:copy: identical, 3/3 operators judged, resolution 0.00011%
litert:concurrent against litert:no-copy: identical, 3/3 operators judged, resolution 0.00011%
litert:copy against reference:copy: mismatch, 3/3 operators judged, resolution 0.00011%</skipped>
    </testcase>
    <testcase classname="models/defects/int4_embedding.tflite" name="litert-builtin" time="2.546">
      <skipped type="known" message="known: litert:copy is wrong at operator 0, EMBEDDING_LOOKUP &quot;t2&quot; (float32[1,5]) (LiteRT misreads an int4 row that starts in the middle of a byte)">litert:copy is wrong at operator 0, EMBEDDING_LOOKUP "t2" (float32[1,5])
  exact 0   got 1.5   allowed 1.2e-38   (element [0, 3]; 5 of 5 are wrong)
  also on litert:no-copy, litert:concurrent, litert:no-reuse, litert:inline, litert:trailing, litert:merged, litert:split, litert:least-aligned, litert:cache-cold, litert:cache-warm, litert:poisoned, litert:shared, litert:default, litert:threads, litert:threads-3, litert:threads-4, litert:as-inputs, litert-builtin:copy, litert-builtin:no-copy, litert-builtin:concurrent, litert-builtin:no-reuse, litert-builtin:inline, litert-builtin:trailing, litert-builtin:merged, litert-builtin:split, litert-bu…tert-builtin:poisoned, litert-builtin:shared, litert-builtin:as-inputs, litert-builtin:default, litert-builtin:threads, litert-builtin:threads-3, litert-builtin:threads-4, litert-ref:copy, litert-ref:no-copy, litert-ref:concurrent, litert-ref:no-reuse, litert-ref:inline, litert-ref:trailing, litert-ref:merged, litert-ref:split, litert-ref:least-aligned, litert-ref:poisoned, litert-ref:shared, litert-ref:as-inputs, litert-ref:default, litert-ref:threads, litert-ref:threads-3, litert-ref:threads-4
in the catalogue as litert-embedding-int4-odd-rows (defect): An int4 row that starts in the middle of a byte is read one element early
  seen in: LiteRT 2.4.1
  source: google-ai-edge/LiteRT: tflite/kernels/embedding_lookup.cc, EvalHybrid
  workaround: none is known
output 0 "t2" (float32[1,5]): 7 of 20 bytes differ, first at byte 3 = element [0, 0]
  reference     00 00 80 be   -0.25
  litert:copy   00 00 80 3e   0.25
  largest difference: 1.5 absolute, 2116026368 ULP
fingerprint: 396ac316a8bc (known: LiteRT misreads an int4 row that starts in the middle of a byte)
reproduce: difftest replay reports/sample/int4_embedding-embedding_lookup-396ac33001
litert-builtin:no-copy against litert-builtin:copy: identical, 3/3 operators judged, resolution 0.00011%
litert-builtin:no-reuse against litert-builtin:copy: identical, 3/3 operators judged, resolution 0.00011%
litert-builtin:inline against litert-builtin:copy: identical, 3/3 operators judged, resolution 0.00011%
litert-builtin:trailing against litert-builtin:copy: identical, 3/3 operators judged, resolution 0.00011%
litert-builtin:merged against litert-builtin:copy: identical, 3/3 operators judged, resolution 0.00011%
litert-builtin:split against litert-builtin:copy: identical, 3/3 operators judged, resolution 0.00011%
litert-builtin:least-aligned against litert-builtin:copy: identical, 3/3 operators judged, resolution 0.00011%
litert-builtin:poisoned against litert-builtin:copy: identical, 3/3 operators judged, resolution 0.00011%
litert-builtin:shared against litert-builtin:copy: identical, 3/3 operators judged, resolution 0.00011%
litert-builtin:as-inputs against litert-builtin:copy: identical, 3/3 operators judged, resolution 0.00011%
litert-builtin:default against litert-builtin:copy: identical, 3/3 operators judged, resolution 0.00011%
litert-builtin:threads against litert-builtin:copy: identical, 3/3 operators judged, resolution 0.00011%
litert-builtin:threads-3 against litert-builtin:copy: identical, 3/3 operators judged, resolution 0.00011%
litert-builtin:threads-4 against litert-builtin:copy: identical, 3/3 operators judged, resolution 0.00011%
litert-builtin:concurrent against litert-builtin:no-copy: identical, 3/3 operators judged, resolution 0.00011%
litert-builtin:copy against reference:copy: mismatch, 3/3 operators judged, resolution 0.00011%</skipped>
    </testcase>
    <testcase classname="models/defects/int4_embedding.tflite" name="litert-ref" time="2.546">
      <skipped type="known" message="known: litert:copy is wrong at operator 0, EMBEDDING_LOOKUP &quot;t2&quot; (float32[1,5]) (LiteRT misreads an int4 row that starts in the middle of a byte)">litert:copy is wrong at operator 0, EMBEDDING_LOOKUP "t2" (float32[1,5])
  exact 0   got 1.5   allowed 1.2e-38   (element [0, 3]; 5 of 5 are wrong)
  also on litert:no-copy, litert:concurrent, litert:no-reuse, litert:inline, litert:trailing, litert:merged, litert:split, litert:least-aligned, litert:cache-cold, litert:cache-warm, litert:poisoned, litert:shared, litert:default, litert:threads, litert:threads-3, litert:threads-4, litert:as-inputs, litert-builtin:copy, litert-builtin:no-copy, litert-builtin:concurrent, litert-builtin:no-reuse, litert-builtin:inline, litert-builtin:trailing, litert-builtin:merged, litert-builtin:split, litert-bu…tert-builtin:poisoned, litert-builtin:shared, litert-builtin:as-inputs, litert-builtin:default, litert-builtin:threads, litert-builtin:threads-3, litert-builtin:threads-4, litert-ref:copy, litert-ref:no-copy, litert-ref:concurrent, litert-ref:no-reuse, litert-ref:inline, litert-ref:trailing, litert-ref:merged, litert-ref:split, litert-ref:least-aligned, litert-ref:poisoned, litert-ref:shared, litert-ref:as-inputs, litert-ref:default, litert-ref:threads, litert-ref:threads-3, litert-ref:threads-4
in the catalogue as litert-embedding-int4-odd-rows (defect): An int4 row that starts in the middle of a byte is read one element early
  seen in: LiteRT 2.4.1
  source: google-ai-edge/LiteRT: tflite/kernels/embedding_lookup.cc, EvalHybrid
  workaround: none is known
output 0 "t2" (float32[1,5]): 7 of 20 bytes differ, first at byte 3 = element [0, 0]
  reference     00 00 80 be   -0.25
  litert:copy   00 00 80 3e   0.25
  largest difference: 1.5 absolute, 2116026368 ULP
fingerprint: 396ac316a8bc (known: LiteRT misreads an int4 row that starts in the middle of a byte)
reproduce: difftest replay reports/sample/int4_embedding-embedding_lookup-396ac33001
litert-ref:no-copy against litert-ref:copy: identical, 3/3 operators judged, resolution 0.0001%
litert-ref:no-reuse against litert-ref:copy: identical, 3/3 operators judged, resolution 0.0001%
litert-ref:inline against litert-ref:copy: identical, 3/3 operators judged, resolution 0.0001%
litert-ref:trailing against litert-ref:copy: identical, 3/3 operators judged, resolution 0.0001%
litert-ref:merged against litert-ref:copy: identical, 3/3 operators judged, resolution 0.0001%
litert-ref:split against litert-ref:copy: identical, 3/3 operators judged, resolution 0.0001%
litert-ref:least-aligned against litert-ref:copy: identical, 3/3 operators judged, resolution 0.0001%
litert-ref:poisoned against litert-ref:copy: identical, 3/3 operators judged, resolution 0.0001%
litert-ref:shared against litert-ref:copy: identical, 3/3 operators judged, resolution 0.0001%
litert-ref:as-inputs against litert-ref:copy: identical, 3/3 operators judged, resolution 0.0001%
litert-ref:default against litert-ref:copy: identical, 3/3 operators judged, resolution 0.0001%
litert-ref:threads against litert-ref:copy: identical, 3/3 operators judged, resolution 0.0001%
litert-ref:threads-3 against litert-ref:copy: identical, 3/3 operators judged, resolution 0.0001%
litert-ref:threads-4 against litert-ref:copy: identical, 3/3 operators judged, resolution 0.0001%
litert-ref:concurrent against litert-ref:no-copy: identical, 3/3 operators judged, resolution 0.0001%
litert-ref:copy against reference:copy: mismatch, 3/3 operators judged, resolution 0.0001%</skipped>
    </testcase>
    <testcase classname="models/defects/xnnpack_cos.tflite" name="reference" time="3.575">
      <system-out>identical
reference:no-copy against reference:copy: identical, 0/4 operators judged
reference:inline against reference:copy: identical, 0/4 operators judged
reference:trailing against reference:copy: identical, 0/4 operators judged
reference:merged against reference:copy: identical, 0/4 operators judged
reference:split against reference:copy: identical, 0/4 operators judged
reference:least-aligned against reference:copy: identical, 0/4 operators judged
reference:scrubbed against reference:copy: identical, 0/4 operators judged
reference:poisoned against reference:copy: identical, 0/4 operators judged
reference:shared against reference:copy: identical, 0/4 operators judged
reference:as-inputs against reference:copy: identical, 0/4 operators judged</system-out>
    </testcase>
    <testcase classname="models/defects/xnnpack_cos.tflite" name="litert" time="3.575">
      <skipped type="known" message="known: litert:copy is wrong at operator 2, COS &quot;t4&quot; (float32[32]) (XNNPACK's COS is not made for large arguments: it gives -4902 for 1e10)">litert:copy is wrong at operator 2, COS "t4" (float32[32])
  input 9e+10   exact -0.284528344   got -11085.2559   allowed 1.3   (element [0]; 1 of 32 are wrong)
  also on litert:no-copy, litert:concurrent, litert:no-reuse, litert:inline, litert:trailing, litert:merged, litert:split, litert:least-aligned, litert:cache-cold, litert:cache-warm, litert:poisoned, litert:shared, litert:as-inputs, litert:default, litert:threads, litert:threads-3, litert:threads-4
in the catalogue as litert-cos-of-large-argument (documented limit): XNNPACK reduces the argument in float32, which breaks down for large ones; its tests cover only -100 to 100
  seen in: LiteRT 2.4.1
  source: google/XNNPACK: src/f32-vsin/rational-5-4.c.in, xnn_f32_vcos_ukernel
  workaround: use the kernels of --backend litert-builtin
output 0 "t4" (float32[32]): 4 of 128 bytes differ, first at byte 0 = element [0]
  reference     b3 ad 91 be   -0.28452834
  litert:copy   06 35 2d c6   -11085.256
  largest difference: 11085 absolute, 127633235 ULP
fingerprint: 1a87067777d4 (known: XNNPACK's COS is not made for large arguments: it gives -4902 for 1e10)
reproduce: difftest replay reports/sample/xnnpack_cos-cos-1a8706f865
litert:no-copy against litert:copy: identical, 4/4 operators judged, resolution 0.000007%
litert:no-reuse against litert:copy: identical, 4/4 operators judged, resolution 0.000007%
litert:inline against litert:copy: identical, 4/4 operators judged, resolution 0.000007%
litert:trailing against litert:copy: identical, 4/4 operators judged, resolution 0.000007%
litert:merged against litert:copy: identical, 4/4 operators judged, resolution 0.000007%
litert:split against litert:copy: identical, 4/4 operators judged, resolution 0.000007%
litert:least-aligned against litert:copy: identical, 4/4 operators judged, resolution 0.000007%
litert:cache-cold against litert:copy: identical, 4/4 operators judged, resolution 0.000007%
litert:cache-warm against litert:cache-cold: identical, 4/4 operators judged, resolution 0.000007%
litert:poisoned against litert:copy: identical, 4/4 operators judged, resolution 0.000007%
litert:shared against litert:copy: identical, 4/4 operators judged, resolution 0.000007%
litert:as-inputs against litert:copy: identical, 4/4 operators judged, resolution 0.000007%
litert:default against litert:copy: identical, 4/4 operators judged, resolution 0.000007%
litert:threads against litert:copy: identical, 4/4 operators judged, resolution 0.000007%
litert:threads-3 against litert:copy: identical, 4/4 operators judged, resolution 0.000007%
litert:threads-4 against litert:copy: identical, 4/4 operators judged, resolution 0.000007%
litert:concurrent against litert:no-copy: identical, 4/4 operators judged, resolution 0.000007%
litert:copy against reference:copy: mismatch, 4/4 operators judged, resolution 0.000007%</skipped>
    </testcase>
    <testcase classname="models/defects/xnnpack_cos.tflite" name="litert-builtin" time="3.575">
      <system-out>rounding
litert-builtin:no-copy against litert-builtin:copy: identical, 4/4 operators judged, resolution 0.00027%
litert-builtin:no-reuse against litert-builtin:copy: identical, 4/4 operators judged, resolution 0.00027%
litert-builtin:inline against litert-builtin:copy: identical, 4/4 operators judged, resolution 0.00027%
litert-builtin:trailing against litert-builtin:copy: identical, 4/4 operators judged, resolution 0.00027%
litert-builtin:merged against litert-builtin:copy: identical, 4/4 operators judged, resolution 0.00027%
litert-builtin:split against litert-builtin:copy: identical, 4/4 operators judged, resolution 0.00027%
litert-builtin:least-aligned against litert-builtin:copy: identical, 4/4 operators judged, resolution 0.00027%
litert-builtin:poisoned against litert-builtin:copy: identical, 4/4 operators judged, resolution 0.00027%
litert-builtin:shared against litert-builtin:copy: identical, 4/4 operators judged, resolution 0.00027%
litert-builtin:as-inputs against litert-builtin:copy: identical, 4/4 operators judged, resolution 0.00027%
litert-builtin:default against litert-builtin:copy: identical, 4/4 operators judged, resolution 0.00027%
litert-builtin:threads against litert-builtin:copy: identical, 4/4 operators judged, resolution 0.00027%
litert-builtin:threads-3 against litert-builtin:copy: identical, 4/4 operators judged, resolution 0.00027%
litert-builtin:threads-4 against litert-builtin:copy: identical, 4/4 operators judged, resolution 0.00027%
litert-builtin:concurrent against litert-builtin:no-copy: identical, 4/4 operators judged, resolution 0.00027%
litert-builtin:copy against reference:copy: rounding, 4/4 operators judged, resolution 0.00027%</system-out>
    </testcase>
    <testcase classname="models/defects/xnnpack_cos.tflite" name="litert-ref" time="3.575">
      <system-out>rounding
litert-ref:no-copy against litert-ref:copy: identical, 4/4 operators judged, resolution 0.00027%
litert-ref:no-reuse against litert-ref:copy: identical, 4/4 operators judged, resolution 0.00027%
litert-ref:inline against litert-ref:copy: identical, 4/4 operators judged, resolution 0.00027%
litert-ref:trailing against litert-ref:copy: identical, 4/4 operators judged, resolution 0.00027%
litert-ref:merged against litert-ref:copy: identical, 4/4 operators judged, resolution 0.00027%
litert-ref:split against litert-ref:copy: identical, 4/4 operators judged, resolution 0.00027%
litert-ref:least-aligned against litert-ref:copy: identical, 4/4 operators judged, resolution 0.00027%
litert-ref:poisoned against litert-ref:copy: identical, 4/4 operators judged, resolution 0.00027%
litert-ref:shared against litert-ref:copy: identical, 4/4 operators judged, resolution 0.00027%
litert-ref:as-inputs against litert-ref:copy: identical, 4/4 operators judged, resolution 0.00027%
litert-ref:default against litert-ref:copy: identical, 4/4 operators judged, resolution 0.00027%
litert-ref:threads against litert-ref:copy: identical, 4/4 operators judged, resolution 0.00027%
litert-ref:threads-3 against litert-ref:copy: identical, 4/4 operators judged, resolution 0.00027%
litert-ref:threads-4 against litert-ref:copy: identical, 4/4 operators judged, resolution 0.00027%
litert-ref:concurrent against litert-ref:no-copy: identical, 4/4 operators judged, resolution 0.00027%
litert-ref:copy against reference:copy: rounding, 4/4 operators judged, resolution 0.00027%</system-out>
    </testcase>
  </testsuite>
</testsuites>
