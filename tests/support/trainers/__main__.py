from tests.support.trainers import coqui_data, coqui_python, modern_python

for install in (coqui_python, coqui_data, modern_python):
    print(install())
